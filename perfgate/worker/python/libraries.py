"""What a benchmark needs of the libraries that it happens to use. Nothing here imports one."""

from __future__ import annotations

import os
import random
import sys
import time
from contextlib import suppress
from functools import lru_cache, partial, wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable

from ..usage import own_log
from .compilers import watch_jax, watch_numba, watch_torch

DAY_NS = 86_400 * 10**9


def take_charge_of_libraries(threads: int, seed: int, sessions: Sessions) -> None:
    """Sets each library's seed and threads, and watches its compiler, before the benchmark can use it."""

    def govern_torch(torch: Any) -> None:
        if threads:
            torch.set_num_threads(threads)
        torch.manual_seed(seed)

    def govern_jax(jax: Any) -> None:
        """Has JAX finish its work on the CPU before a call returns, wherever the result goes."""
        with suppress(AttributeError):  # Older versions lack the setting.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        watch_jax(jax)

    acts: dict[str, Callable[[Any], None]] = {
        "onnxruntime": sessions.take_charge,
        "jax": govern_jax,
        "torch": govern_torch,
        "torch._dynamo.output_graph": watch_torch,
        "numba.core.event": watch_numba,
        "numpy": lambda numpy: numpy.random.seed(seed % 2**32),
    }
    for name in acts.keys() & sys.modules.keys():
        acts.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _ImportWatcher(acts))
    seed_everything(seed)


class _ImportWatcher:
    """A finder that acts on a module as soon as it has been imported."""

    def __init__(self, acts: dict[str, Callable[[Any], None]]) -> None:
        self._acts = acts

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (act := self._acts.pop(name, None)):
            return None
        try:
            spec = find_spec(name)  # Asks this finder too, which for now has no act.
        finally:
            self._acts[name] = act
        if spec and spec.loader and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                act(module)

            vars(spec.loader)["exec_module"] = execute_and_act
        return spec


def seed_everything(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed)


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


class Sessions:
    """Takes charge of every InferenceSession that a benchmark makes: its threads, and its profiler."""

    def __init__(self, threads: int, profile_to: str | None) -> None:
        """A session can be profiled only from its start, so `profile_to` is given before any is made."""
        self._threads = threads
        self.count = 0
        self._profile_to = profile_to
        self._profiled: list[tuple[str, Any]] = []

    def take_charge(self, ort: Any) -> None:
        original = ort.InferenceSession.__init__

        @wraps(original)
        def create(session: Any, path_or_bytes: Any, sess_options: Any = None, *others: Any, **named: Any) -> None:
            options = sess_options or ort.SessionOptions()
            is_file = isinstance(path_or_bytes, (str, os.PathLike))
            options.intra_op_num_threads = options.intra_op_num_threads or self._threads
            if self._profile_to:
                options.enable_profiling = True
                options.profile_file_prefix = f"{self._profile_to}-session{len(self._profiled)}"
            original(session, path_or_bytes, options, *others, **named)
            self.count += 1
            if is_file:
                own_log().add("read", str(Path(path_or_bytes).absolute()))
            if self._profile_to:
                options.enable_profiling = False  # The benchmark may use its options again.
                self._profiled.append((Path(path_or_bytes).name if is_file else "a model in memory", session))

        ort.InferenceSession.__init__ = create

    def end_profiles(self) -> list[dict[str, Any]]:
        found = []
        for name, session in self._profiled:
            started = session.get_profiling_start_time_ns()
            if abs(time.time_ns() - started) > DAY_NS:  # Outside Linux, the runtime reads the steady clock.
                started += time.time_ns() - time.perf_counter_ns()
            if (path := Path(session.end_profiling())).is_file():
                found.append({"name": name, "startNs": started, "profile": path.read_text("utf-8", "replace")})
                path.unlink()
        self._profiled = []
        return found
