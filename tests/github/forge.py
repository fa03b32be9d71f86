"""Workflows under act, a real workflow engine, against Gitea, a real git, LFS and pull request server.

act looks for its public address whenever it starts, so this runs only in a network namespace that has just loopback.
Small scripts stand in for GitHub's own actions.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests.repos import PROJECT

URL, NAME, ACTION = "http://127.0.0.1:3000", "team/models", "team/perfgate@v1"
SETTINGS = f"""
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
RUN_USER = root
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = bcrypt
[server]
HTTP_ADDR = 127.0.0.1
ROOT_URL = {URL}/
LFS_START_SERVER = true
DISABLE_SSH = true
OFFLINE_MODE = true
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
"""
# Each one's inputs and script. $STORE is a folder that outlives the jobs.
STAND_INS = {
    "checkout": (
        ["fetch-depth", "persist-credentials"],
        """
        git init --quiet && git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        if [[ "$fetch_depth" != 0 ]]; then depth="--depth=${fetch_depth:-1}"; fi
        git -c "http.extraheader=Authorization: token ${{ github.token }}" fetch --quiet $depth origin "$GITHUB_SHA"
        GIT_LFS_SKIP_SMUDGE=1 git checkout --quiet FETCH_HEAD
        """,
    ),
    "setup-python": (["python-version"], 'echo "$PYTHON_FOLDER" >> "$GITHUB_PATH"'),
    "upload-artifact": (
        ["name", "path", "overwrite"],
        'mkdir -p "$STORE/$name"; if [[ -d "$path" ]]; then path="$path/*"; fi; cp $path "$STORE/$name"',
    ),
    "download-artifact": (["pattern", "path"], 'mkdir "$path"; cp -r "$STORE"/$pattern "$path"'),
    "cache/restore": (["path", "key", "restore-keys"], 'cp -rT "$STORE/cache" "$path" || true'),
    "cache/save": (["path", "key"], 'cp -rT "$path" "$STORE/cache"'),
}


def tool_cache(folder):
    return folder / "act/tool_cache"


class Forge:
    def __init__(self, folder, token):
        self.folder, self.token, self.store = folder, token, folder / "store"
        self.remote = f"http://team:{token}@127.0.0.1:3000/{NAME}.git"
        shutil.copytree(PROJECT / "perfgate", folder / "action/perfgate", ignore=shutil.ignore_patterns("__pycache__"))
        self.store.mkdir()
        for name in ("action.yml", "pyproject.toml"):
            shutil.copy(PROJECT / name, folder / "action")
        for name, (inputs, script) in STAND_INS.items():
            env = {each.replace("-", "_"): f"${{{{ inputs.{each} }}}}" for each in inputs}
            runs = {"using": "composite", "steps": [{"shell": "bash", "env": env, "run": script}]}
            (folder / "actions" / name).mkdir(parents=True)
            (folder / "actions" / name / "action.yml").write_text(
                yaml.safe_dump({"name": name, "inputs": {each: {} for each in inputs}, "runs": runs})
            )

    def api(self, path, body=None):
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{URL}/api/v1{path}", body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def comments(self):
        return [each["body"] for each in self.api(f"/repos/{NAME}/issues/1/comments")]

    def run(self, workflow, event, payload, commit, ref, *options):
        """Gives the status and the log. Only the actions that the workflow itself names exist."""
        (self.folder / "event.json").write_text(json.dumps(payload))
        (self.folder / "workflow.yml").write_text(workflow)
        (self.folder / "empty").mkdir(exist_ok=True)
        used = set(re.findall(r"uses: actions/([\w-]+)[\w/]*@(\w+)", workflow))
        places = {f"actions/{name}@{version}": f"actions/{name}" for name, version in used} | {ACTION: "action"}
        variables = {
            **{"GITHUB_SERVER_URL": URL, "GITHUB_API_URL": f"{URL}/api/v1", "GITHUB_REPOSITORY": NAME},
            **{"SHA_REF": commit, "GITHUB_REF": ref, "STORE": self.store, "PYTHON_FOLDER": Path(sys.executable).parent},
        }
        done = subprocess.run(
            [
                *("act", event, "--directory=empty", f"--workflows={self.folder}/workflow.yml", *options),
                *(f"--eventpath={self.folder}/event.json", "--platform=ubuntu-latest=-self-hosted"),
                *("--action-offline-mode", "--use-new-action-cache", f"--action-cache-path={self.folder}/act"),
                *("--no-skip-checkout", "--no-cache-server", "--container-daemon-socket=-"),
                *("--github-instance=127.0.0.1:3000", f"--secret=GITHUB_TOKEN={self.token}"),
                *(f"--local-repository={name}={self.folder / place}" for name, place in places.items()),
                *(f"--env={name}={value}" for name, value in variables.items()),
            ],
            cwd=self.folder,
            env=os.environ | {"ACT_DISABLE_VERSION_CHECK": "1", "HOME": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=400,
        )
        return done.returncode, done.stdout


@contextmanager
def serving(folder):
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] in ([], ["lo"]), "not in a namespace of its own"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (folder / "gitea/custom/conf").mkdir(parents=True)
    (folder / "gitea/custom/conf/app.ini").write_text(SETTINGS)
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GITEA_WORK_DIR": str(folder / "gitea"), "HOME": str(folder), "USER": "root"}
    subprocess.run(["gitea", "migrate"], env=env, check=True, capture_output=True)
    user = ["--username=team", "--email=team@example.invalid", "--random-password", "--must-change-password=false"]
    said = subprocess.check_output(["gitea", "admin", "user", "create", *user, "--access-token"], env=env, text=True)
    forge = Forge(folder, re.search(r"\b[0-9a-f]{40}\b", said)[0])
    with subprocess.Popen(["gitea", "web"], env=env, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", 3000)):
                    break
                time.sleep(0.1)
            forge.api("/user/repos", {"name": "models", "private": True, "default_branch": "main"})
            yield forge
        finally:
            server.kill()


def _is_up(interface):
    return ",UP" in subprocess.check_output(["ip", "link", "show", interface], text=True)
