"""Fits the head's settings to a commit that has none of its own."""

from functools import cache

from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark
from perfgate.git.renames import Renames
from perfgate.git.trees import CommitTree, Tree

PATH_KEYS = ("model", "asv", "library", "requirements", "sample")
KEYS_WITH_PATHS = ("custom_ops", "plugins", "sources", "command", "program", "pytest", "server")


def has(tree: Tree, path: str) -> bool:
    """Whether a tree tracks a file, a folder, or a link or submodule above one."""
    tracked, path = tree.tracked(), path.rstrip("/")
    return path in tracked or any(each.startswith(f"{path}/") or path.startswith(f"{each}/") for each in tracked)


def with_earlier_paths(benchmark: Benchmark, head: Tree, tree: CommitTree) -> Benchmark:
    """Gives each path that was moved since a commit the name that it had there."""
    renames = cache(lambda: Renames(tree.repository, tree.commit))

    def earlier(path: str) -> str:
        if has(tree, path) or not has(head, path):
            return path
        return next((name for name in renames().earlier_names(path.rstrip("/")) if has(tree, name)), path)

    moved: dict[str, object] = {key: earlier(path) for key in PATH_KEYS if (path := getattr(benchmark, key))}
    moved |= {key: list(map(earlier, getattr(benchmark, key))) for key in KEYS_WITH_PATHS}
    if benchmark.python:
        place, function = split_function(benchmark.python)
        moved["python"] = f"{earlier(place)}:{function}"
    moved["inputs"] = {
        name: spec.model_copy(update={"file": earlier(spec.file)}) if spec.file else spec
        for name, spec in benchmark.inputs.items()
    }
    changed = {key: value for key, value in moved.items() if value != getattr(benchmark, key)}
    return benchmark.model_copy(update=changed) if changed else benchmark
