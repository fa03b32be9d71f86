"""Replaces the paths in a benchmark's settings."""

import re
from collections.abc import Callable

from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark

PATH_KEYS = ("model", "asv", "library", "requirements", "sample")
KEYS_WITH_PATHS = ("custom_ops", "plugins", "sources", "command", "program", "pytest", "server")
SHELL_KEYS = ("build", "deploy")
SHELL_WORD = re.compile(r"""[^\s"'=;|&<>()]+""")
# The path stops before a glob's first wildcard, and before the name of a test.
PATH_IN_A_WORD = re.compile(r"(\./|)([^*?\[:]+?)(/?$|::.*|/[^/]*[*?\[].*)")


def with_paths(benchmark: Benchmark, new_path: Callable[[str], str]) -> Benchmark:
    """Gives the benchmark with `new_path` applied to everything that may be a path."""

    def new_word(word: str) -> str:
        found = PATH_IN_A_WORD.fullmatch(word)
        return f"{found[1]}{new_path(found[2])}{found[3]}" if found else word

    moved: dict[str, object] = {key: new_word(path) for key in PATH_KEYS if (path := getattr(benchmark, key))}
    moved |= {key: list(map(new_word, getattr(benchmark, key))) for key in KEYS_WITH_PATHS}
    lines = {key: line for key in SHELL_KEYS if (line := getattr(benchmark, key))}
    moved |= {key: SHELL_WORD.sub(lambda word: new_word(word[0]), line) for key, line in lines.items()}
    if benchmark.python:
        place, function = split_function(benchmark.python)
        moved["python"] = f"{new_word(place) if place.endswith('.py') else _new_module(place, new_path)}:{function}"
    moved["inputs"] = {
        name: spec.model_copy(update={"file": new_word(spec.file)}) if spec.file else spec
        for name, spec in benchmark.inputs.items()
    }
    changed = {key: value for key, value in moved.items() if value != getattr(benchmark, key)}
    return benchmark.model_copy(update=changed) if changed else benchmark


def _new_module(module: str, new_path: Callable[[str], str]) -> str:
    stem = module.replace(".", "/")
    for path in (f"{root}{stem}{end}" for root in ("", "src/") for end in (".py", "/__init__.py")):
        if (new := new_path(path)) != path:
            return new.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return module
