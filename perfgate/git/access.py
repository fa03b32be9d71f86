"""The git settings that a CI job needs, and that its checkout step did not leave behind. None lands in a file."""

import base64
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

Setting = tuple[str, str]
WORKSPACES = ("GITHUB_WORKSPACE", "CI_PROJECT_DIR")


def with_settings(env: Mapping[str, str], settings: Sequence[Setting]) -> dict[str, str]:
    """Adds git settings as `git -c` passes them on. git before 2.31 reads no other variable for that."""
    quoted = ("'" + f"{key}={value}".replace("'", "'\\''") + "'" for key, value in settings)
    given = " ".join(filter(None, (env.get("GIT_CONFIG_PARAMETERS"), *quoted)))
    return {**env, "GIT_CONFIG_PARAMETERS": given} if settings else dict(env)


def trust_in(folder: Path) -> list[Setting]:
    """Returns `safe.directory` settings for folders in the CI workspace. In a container, another user owns them."""
    workspaces = [Path(os.environ[name]).resolve() for name in WORKSPACES if os.environ.get(name)]
    around = (folder.resolve(), *folder.resolve().parents) if workspaces else ()
    return [("safe.directory", each.as_posix()) for each in around if any(map(each.is_relative_to, workspaces))]


def credentials(configured: Callable[..., str | None]) -> list[Setting]:
    """Returns git settings that send the job's token to its own server only. `configured` runs `git config`."""
    token, server = os.environ.get("GITHUB_TOKEN"), os.environ.get("GITHUB_SERVER_URL", "").rstrip("/")
    if not (token and server):
        return []
    settings = []
    if not configured("--get-urlmatch", "http.extraheader", f"{server}/"):
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        settings.append((f"http.{server}/.extraheader", f"Authorization: basic {login}"))
    if not ({"GIT_SSH", "GIT_SSH_COMMAND", "SSH_AUTH_SOCK"} & set(os.environ) or configured("core.sshCommand")):
        # With no key, a submodule's SSH URL is reached as the checkout step reached it.
        host, users = urlsplit(server).hostname, ("git", f"org-{os.environ.get('GITHUB_REPOSITORY_OWNER_ID', '')}")
        prefixes = (prefix for user in users for prefix in (f"{user}@{host}:", f"ssh://{user}@{host}/"))
        settings += [(f"url.{server}/.insteadOf", prefix) for prefix in prefixes]
    return settings
