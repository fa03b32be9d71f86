"""GitHub's comments API on loopback: paged, with its size limit, and able to refuse."""

import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.loopback_server import LoopbackServer

BOT = {"login": "github-actions[bot]", "type": "Bot"}


class GitHubStandIn(LoopbackServer):
    def __init__(self):
        super().__init__(Handler)
        self.reset()

    def reset(self):
        self.comments, self.writes, self.read_only, self.longest_body = [], [], False, 65_536
        self.limits = []  # The headers with which the next requests are refused.

    def add(self, body, user):
        self.comments.append({"id": len(self.comments), "body": body, "user": user})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if self.server.limits:
            return self.answer(403, {"message": "API rate limit exceeded"}, self.server.limits.pop())
        if url.path == "/user" or not self.headers["Authorization"]:
            return self.answer(403, {"message": "Resource not accessible by integration"})
        query = parse_qs(url.query)
        page, size = int(query.get("page", [1])[0]), min(100, int(query.get("per_page", [30])[0]))
        link = f'<{self.server.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
        more = page * size < len(self.server.comments)
        return self.answer(200, self.server.comments[(page - 1) * size : page * size], {"Link": link} if more else None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        status = 403 if self.server.read_only else 422 if len(body) > self.server.longest_body else 200
        self.server.writes.append((self.command, status))
        if status == 200 and self.command == "POST":
            self.server.add(body, BOT)
        elif status == 200:
            self.server.comments[int(self.path.rsplit("/", 1)[1])]["body"] = body
        self.answer(status, {})

    do_PATCH = do_POST

    def answer(self, status, content, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass
