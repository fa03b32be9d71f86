"""How a side is put under load."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from perfgate.run.side import WorkerLaunch


@dataclass(frozen=True, kw_only=True)
class Server:
    """How to start a side's server."""

    words: list[str]
    env: Mapping[str, str] = field(repr=False)
    bytecode: str  # A folder for that of its Python code.
    usage_variable: str  # Has each Python log its imports.
    ready: str | None
    cores: int | None  # 0 leaves that to the system, and None takes all but the client's.


@dataclass(frozen=True, kw_only=True)
class LoadLaunch(WorkerLaunch):
    """Starts a worker that makes many requests at once: of a function in it, or of a server."""

    clients: int = 0
    rate: float = 0.0  # Requests a second, if there are no `clients`.
    items: int | None = None  # In each request, if the config says.
    tolerates_failures: bool = False
    server: Server | None = None
    is_perfgates: bool = False  # Whether the client is perfgate's own, and runs nothing of the side's.

    @property
    def process(self) -> object:
        return id(self)
