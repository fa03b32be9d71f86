"""What a benchmark needs of the libraries that it happens to use. Nothing here imports one."""

from __future__ import annotations

import random
import sys
from contextlib import suppress
from functools import lru_cache, partial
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
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed)


def govern_jax(jax: Any) -> None:
    """Has JAX finish its work on the CPU before a call returns, wherever the result goes."""
    with suppress(AttributeError):  # Older versions lack the setting.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def waits_for_devices() -> list[Callable[[], object]]:
    """Gives a call for each device in use, which returns once that device is idle."""
    waits: list[Callable[[], object]] = []
    if torch := sys.modules.get("torch"):
        if torch.cuda.is_initialized():
            # Asking for a GPU's memory is slow, so it is done here and not in each run.
            in_use = (each for each in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(each))
            waits += [partial(torch.cuda.synchronize, each) for each in in_use]
        if sys.platform == "darwin" and torch.backends.mps.is_available():
            waits.append(torch.mps.synchronize)
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        jax = sys.modules["jax"]
        is_in_step = getattr(jax.config, "values", {}).get("jax_cpu_enable_async_dispatch") is False
        waits += [_jax_barrier(each) for each in jax.local_devices() if each.platform != "cpu" or not is_in_step]
    return waits


@lru_cache(None)
def _jax_barrier(device: Any) -> Callable[[], object]:
    """A device runs its work in order, so it is idle once a trifle that came last is done."""
    jax = sys.modules["jax"]
    step, zero = jax.jit(lambda x: x + 1), jax.device_put(0, device)
    return lambda: step(zero).block_until_ready()
