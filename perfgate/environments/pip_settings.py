"""Makes uv look for packages where pip would. By itself it reads none of pip's settings."""

import ast
import re
import ssl
import subprocess
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from perfgate.system.job_python import job_python
from perfgate.system.scratch import Scratch, child_environment

# pip's settings that uv takes from a variable, which keeps a password out of the command line.
VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
    "proxy": ("ALL_PROXY", " "),
}


def as_pip_would(requirement_lines: Sequence[str], scratch: Scratch) -> tuple[list[str], dict[str, str]]:
    """Gives the options and the environment for `uv pip install`. What the user has set for uv itself stays."""
    env = child_environment()
    settings = pip_settings()
    env |= _trusting(settings.get("cert"), env, scratch)
    # For pip, the file's index overrules every other. For uv, a variable would.
    if any(line.startswith(("-i", "--index-url")) for line in requirement_lines):
        settings.pop("index-url", None)
        env = {name: value for name, value in env.items() if name not in ("UV_INDEX_URL", "UV_DEFAULT_INDEX")}
    for key, (variable, separator) in VARIABLES.items():
        if settings.get(key):
            env.setdefault(variable, separator.join(settings[key].split()))
    # uv takes a package only from the first index that has it, and pip the best version from any.
    env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    is_on = {key for key, value in settings.items() if value.lower() in ("1", "true", "yes", "on")}
    options = ["--no-index"] if "no-index" in is_on else []
    if "pre" in is_on or any(re.match(r"--pre\b", line) for line in requirement_lines):
        options.append("--prerelease=allow")
    return options, env


def pip_settings() -> dict[str, str]:
    return dict(_ask_pip(job_python().path, frozenset(child_environment().items())))


def _trusting(pips_bundle: str | None, env: dict[str, str], scratch: Scratch) -> dict[str, str]:
    """Gives the variables under which uv trusts the bundles that pip would, and the system's certificates."""
    system = ssl.get_default_verify_paths()
    named = [pips_bundle, *map(env.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))]
    if not any(named):
        has_a_store = sys.platform != "linux" or system.cafile or system.capath
        return dict.fromkeys(("UV_NATIVE_TLS", "UV_SYSTEM_CERTS"), "1") if has_a_store else {}
    places = (Path(each).expanduser() for each in (*named, system.cafile) if each)
    files = [file for place in places for file in (place, *place.glob("*")) if file.is_file()]
    (bundle := scratch.new_path("certificates")).write_bytes(b"\n".join(file.read_bytes() for file in files))
    return {"SSL_CERT_FILE": str(bundle)}


@lru_cache(maxsize=1)
def _ask_pip(python: str, variables: frozenset[tuple[str, str]]) -> dict[str, str]:
    """Reads pip's settings, from pip itself. A Python without pip has only the variables."""
    env = dict(variables)
    command = [python, "-I", "-m", "pip", "config", "list"]
    listing = subprocess.run(command, env=env, capture_output=True, text=True, check=False).stdout
    found = re.findall(r"^(global|install)\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE)
    from_files = {key: str(ast.literal_eval(value)) for _, key, value in sorted(found)}
    from_variables = {name[4:].lower().replace("_", "-"): env[name] for name in env if name.startswith("PIP_")}
    return from_files | from_variables
