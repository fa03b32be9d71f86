"""A real ssh server on loopback, which `ssh` and `scp` know as the host `board`."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from perfgate.run.servers import free_ports

SSHD = Path("/usr/sbin/sshd")
SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
PasswordAuthentication no
Subsystem sftp /usr/lib/openssh/sftp-server
SetEnv ORT_DISABLE_TELEMETRY=1 OPENBLAS_NUM_THREADS=1 HOME={folder}/home
ForceCommand cd {folder}/home; PATH={programs}:/usr/bin:/bin; eval "$SSH_ORIGINAL_COMMAND"
"""
CLIENT = """
Host board
HostName 127.0.0.1
Port {port}
IdentityFile {folder}/user
UserKnownHostsFile {folder}/known
StrictHostKeyChecking accept-new
KexAlgorithms curve25519-sha256
BatchMode yes
"""


@contextmanager
def serving_a_board(folder, monkeypatch):
    (port,) = free_ports(1)
    for name in ("home", "bin"):
        (folder / name).mkdir(parents=True)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    for name, text in {"server": SERVER, "client": CLIENT}.items():
        (folder / name).write_text(text.format(port=port, folder=folder, programs=Path(sys.executable).parent))
    for tool in ("ssh", "scp"):  # They find the user's settings without asking $HOME.
        (folder / "bin" / tool).write_text(f'#!/bin/sh\nexec {shutil.which(tool)} -F {folder}/client "$@"')
        (folder / "bin" / tool).chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([SSHD, "-D", "-f", folder / "server", "-E", folder / "log"]) as server:
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.05)
            yield SimpleNamespace(home=folder / "home")
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
