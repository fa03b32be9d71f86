"""What a benchmark needs of the libraries that it happens to use. Nothing here imports one."""

from __future__ import annotations

import random
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any, Callable


def when_imported(name: str, act: Callable[[Any], None]) -> None:
    """Acts on a module before the benchmark can use it."""
    if name in sys.modules:
        act(sys.modules[name])
        return

    class Watcher:
        is_looking = False

        def find_spec(self, wanted: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
            if wanted != name or self.is_looking:
                return None
            self.is_looking = True
            try:
                spec = find_spec(name)
            finally:
                self.is_looking = False
            if spec and spec.loader and spec.origin:
                execute = spec.loader.exec_module

                def execute_and_act(module: Any) -> None:
                    execute(module)
                    act(module)

                vars(spec.loader)["exec_module"] = execute_and_act
            return spec

    sys.meta_path.insert(0, Watcher())


def govern_torch(torch: Any, threads: int, seed: int) -> None:
    if threads:
        torch.set_num_threads(threads)
    torch.manual_seed(seed)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    sys.modules["numpy"].random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed)


def waiting_for_devices() -> Callable[[Any], None] | None:
    """A call that returns once the work behind a value is done. None if no library that runs ahead is in use."""
    waits: list[Callable[[Any], object]] = []
    if torch := sys.modules.get("torch"):
        if torch.cuda.is_initialized():
            waits.append(
                lambda _: [
                    torch.cuda.synchronize(each)
                    for each in range(torch.cuda.device_count())
                    if torch.cuda.memory_reserved(each)
                ]
            )
        if sys.platform == "darwin" and torch.backends.mps.is_available():
            waits.append(lambda _: torch.mps.synchronize())
    if jax := sys.modules.get("jax"):
        waits.append(jax.block_until_ready)

    def wait(value: Any) -> None:
        for each in waits:
            each(value)

    return wait if waits else None


def compilations() -> int:
    """How many times torch.compile has compiled so far."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(sum(counters.get("frames", {}).values()) + counters.get("stats", {}).get("unique_graphs", 0))
