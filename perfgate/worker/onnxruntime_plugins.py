"""Registers the providers that ONNX Runtime 1.23 and later loads as plugins, and adds them to a session."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import onnxruntime as ort

from .contract import Spec, WorkerError

CPU = "CPUExecutionProvider"
BEST_FIRST = ("NPU", "GPU", "CPU")
_registered: set[str] = set()  # A process may register each library once.


def modules_of(spec: Spec) -> list[Any]:
    """Imports the plugins that the config names, and any that is installed for a provider that is not built in."""
    for name in (each for each in spec["needed_modules"] if not find_spec(each.partition(".")[0])):
        raise WorkerError(f"the plugin '{name}' is not installed. Install it, or list it under `requirements`")
    return [import_module(name) for name in spec["plugin_modules"] if find_spec(name.partition(".")[0])]


def version_of(module: Any) -> str:
    from importlib import metadata

    try:
        return metadata.version(module.__name__)
    except metadata.PackageNotFoundError:
        return str(getattr(module, "__version__", "of an unknown version"))


def register(spec: Spec) -> None:
    named = []
    for module in modules_of(spec):
        if not hasattr(module, "get_library_path"):
            raise WorkerError(f"the plugin '{module.__name__}' has no get_library_path(). Give the path of its library")
        # Some plugins take their provider's name from the one that they are registered under.
        name = module.get_ep_name() if hasattr(module, "get_ep_name") else module.__name__
        named.append((name, module.get_library_path()))
    known = {name for name, _ in named}.union(ort.get_available_providers())
    lacking = [name for name, _ in spec["providers"] if name not in known]
    named += [(lacking.pop(0) if lacking else path, path) for path in spec["plugin_libraries"]]
    for name, path in named:
        if not hasattr(ort, "register_execution_provider_library"):
            raise WorkerError(f"onnxruntime {ort.__version__} cannot load a plugin provider. Use 1.23 or later")
        if path not in _registered:
            ort.register_execution_provider_library(name, str(path))
            _registered.add(path)


def devices() -> dict[str, Any]:
    """Gives the best device of each provider that a plugin has added."""
    found = [each for each in ort.get_ep_devices() if "library_path" in each.ep_metadata] if _registered else []
    return {each.ep_name: each for each in sorted(found, key=lambda each: -BEST_FIRST.index(each.device.type.name))}


def add_providers(options: Any, providers: list[tuple[str, dict[str, str]]]) -> None:
    """Adds providers in order, of which some are plugins. The CPU's always comes last."""
    for name, settings in providers:
        if name == CPU:
            break
        if name in devices():
            options.add_provider_for_devices([devices()[name]], settings)
        else:
            options.add_provider(name, settings)
