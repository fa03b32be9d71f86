"""A git and Git LFS server on loopback that demands a token, as a private repository on GitHub does."""

import base64
import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingMixIn

from tests.loopback_server import LoopbackServer
from tests.repos import Repo

TOKEN = "test-token"
HEADER = "basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


class GitServer(ThreadingMixIn, LoopbackServer):
    daemon_threads = True

    def __init__(self, folder):
        super().__init__(Handler)
        self.folder = folder
        self.large_files, self.downloads, self.fetches, self.refuses_files = {}, [], 0, False

    def publish(self, repo, name):
        repo.git("clone", "--quiet", "--mirror", repo.root, self.folder / name)
        for setting in ("allowFilter", "allowAnySHA1InWant"):
            repo.git("--git-dir", self.folder / name, "config", f"uploadpack.{setting}", "true")
        self.large_files |= {file.name: file.read_bytes() for file in repo.root.glob(".git/lfs/objects/*/*/*")}

    def check_out(self, name, ref, sparse=(), depth=1):
        """As actions/checkout leaves it with `persist-credentials: false`, submodules on and LFS off."""
        clone = Repo.create(self.folder / "work" / name)
        settings = [
            f"http.{self.url}/.extraheader=Authorization: {HEADER}",
            f"url.{self.url}/.insteadOf=git@127.0.0.1:",
        ]
        with_token = [word for setting in settings for word in ("-c", setting)]
        clone.git("remote", "add", "origin", f"{self.url}/{name}")
        if sparse:
            clone.git("sparse-checkout", "set", *sparse)
        clone.git(*with_token, "fetch", f"--depth={depth}", *["--filter=blob:none"] * bool(sparse), "origin", ref)
        clone.git(*with_token, "checkout", "--detach", "FETCH_HEAD")
        clone.git(*with_token, "submodule", "update", "--init", "--depth=1")
        self.fetches = 0
        return clone

    @property
    def variables(self):
        return {"GITHUB_SERVER_URL": self.url, "GITHUB_TOKEN": TOKEN, "GITHUB_WORKSPACE": str(self.folder / "work")}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        if self.headers.get_all("Authorization") != [HEADER]:
            return self.answer(401, {"WWW-Authenticate": "Basic"}, b"")
        if self.path.endswith("/objects/batch"):
            objects = [
                each | {"actions": {"download": {"href": f"{server.url}/large/{each['oid']}"}}}
                for each in json.loads(body)["objects"]
            ]
            return self.answer(
                200, {"Content-Type": "application/vnd.git-lfs+json"}, json.dumps({"objects": objects}).encode()
            )
        if self.path.startswith("/large/"):
            server.downloads.append(server.large_files[self.path.removeprefix("/large/")])
            return self.answer(200, {}, server.downloads[-1])
        path, _, query = self.path.partition("?")
        server.fetches += bool(query)
        if server.refuses_files:
            return self.answer(503, {}, b"")
        facts = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "GIT_HTTP_EXPORT_ALL": "1"}
        facts |= {
            f"HTTP_{name.upper().replace('-', '_')}": self.headers.get(name, "")
            for name in ("Git-Protocol", "Content-Encoding")
        }
        facts |= {"GIT_PROJECT_ROOT": str(server.folder), "CONTENT_TYPE": self.headers.get("Content-Type", "")}
        done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | facts, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.answer(int(headers.pop("Status", "200")[:3]), headers, content)

    do_GET = do_POST

    def answer(self, status, headers, content):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
