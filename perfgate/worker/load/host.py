"""Starts a server as this worker's child, so that it is timed, pinned, suspended and ended like any other work.

It runs under perfgate's own interpreter, which has psutil.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

import psutil

from ..contract import Spec, WorkerError, Workload
from ..forking import holds_a_device
from ..logs import output_of

LOOPBACK = "127.0.0.1"
POLL_S = 0.005
OTHER_PORT_S = 15  # A server may open a port for its own use some time before it serves.
STOP_S = 3
UNAVAILABLE = 503


class Model(Workload):
    """A server. Its load lasts until it is ready, and a run checks that it is still alive."""

    may_spawn = True
    needs_numpy = False

    @staticmethod
    def version(spec: Spec) -> str:
        return "a server"

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        server = self._spec = spec["server"]
        self._log, self._port = tempfile.TemporaryFile("a+b"), server["port"]  # noqa: SIM115
        words = [word.replace("{port}", str(self._port)) for word in server["words"]]
        self._is_told_the_port = words != server["words"]
        if sys.platform == "linux" and server["cores"]:  # Libraries size their pools by the cores that they start on.
            os.sched_setaffinity(0, server["cores"])
        env = {**server["env"], "PORT": str(self._port)}
        self._process = subprocess.Popen(words, cwd=server["cwd"], env=env, stdout=self._log, stderr=self._log)
        self._wait_until_ready()

    def _wait_until_ready(self) -> None:
        started, timeout_s = time.monotonic(), self._spec["timeout_s"]
        while why := self._why_not_ready(max(0.1, started + timeout_s - time.monotonic())):
            self.run()
            waited = time.monotonic() - started
            may_be_elsewhere = waited > timeout_s or (waited > OTHER_PORT_S and not self._is_told_the_port)
            if may_be_elsewhere and (ports := self._ports()) and self._port not in ports:
                where = f"the server listens on port {min(ports)}, and not on {LOOPBACK}:{self._port}"
                raise WorkerError(f"{where}. Have it take its port from {{port}} or $PORT{output_of(self._log)}")
            if waited > timeout_s:
                late = f"the server was not ready after {timeout_s:.0f} s: {why}"
                raise WorkerError(f"{late}. If it is only slow, raise `timeout`{output_of(self._log)}")
            time.sleep(max(POLL_S, waited / 100))

    def _why_not_ready(self, timeout_s: float) -> str | None:
        path = self._spec["ready"]
        try:
            socket.create_connection((LOOPBACK, self._port), timeout_s).close()
            if not (path or self._spec["speaks_http"]):
                return None
            with closing(HTTPConnection(LOOPBACK, self._port, timeout=timeout_s)) as connection:
                connection.request("GET", path or "/")
                status = connection.getresponse().status
        except (OSError, HTTPException) as error:
            return f"{LOOPBACK}:{self._port} gave '{error}'"
        # Some servers accept connections at once, and are unavailable until their model has loaded.
        is_ready = 200 <= status < 300 if path else status != UNAVAILABLE
        return None if is_ready else f"{path or '/'} answered {status}"

    def _family(self) -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    def _ports(self) -> set[int]:
        found = set()
        for process in self._family():
            with suppress(psutil.Error):
                found |= {each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
        return found

    def settings(self) -> dict[str, str]:
        return {}

    def run(self) -> None:
        if (status := self._process.poll()) is not None:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            hint = "" if status else ". Keep it in the foreground"
            raise WorkerError(f"the server {how}{hint}{output_of(self._log)}")

    def outputs(self) -> Any:
        return None

    def inspect(self) -> dict[str, Any]:
        self.run()
        has_a_device = any(holds_a_device(each.pid) for each in self._family())
        return {
            "log": output_of(self._log),
            "holds_its_port": self._port in self._ports(),
            "has_a_device": has_a_device,
        }

    def uses(self) -> dict[str, Any]:
        """Lists the files that the server holds. Its Pythons have logged their imports themselves."""
        read: set[str] = set()
        for process in self._family():
            with suppress(psutil.Error):
                read.update(each.path for each in process.open_files() if getattr(each, "mode", "r") == "r")
                read.update(each.path for each in (process.memory_maps() if sys.platform == "linux" else ()))
        return {"read": sorted(filter(os.path.isfile, read))}

    def close(self) -> None:
        """Asks the server to stop, which lets a container stop too. Whatever is left is killed with this worker."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_S)

    def end_profile(self) -> str:
        raise WorkerError("a server cannot be profiled")
