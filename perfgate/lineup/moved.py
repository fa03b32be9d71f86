"""Fits the head's settings to a commit that has none of its own."""

from perfgate.config.path_keys import with_paths
from perfgate.config.schema import Benchmark
from perfgate.git.renames import Renames
from perfgate.git.trees import CommitTree, Tree


def has(tree: Tree, path: str) -> bool:
    """Whether a tree tracks a file, a folder, or a link or submodule above one."""
    tracked, path = tree.tracked(), path.rstrip("/")
    return path in tracked or any(each.startswith(f"{path}/") or path.startswith(f"{each}/") for each in tracked)


def with_earlier_paths(benchmark: Benchmark, head: Tree, tree: CommitTree) -> Benchmark:
    """Gives each path that was moved between the head and a commit the name that it has there."""
    renames = Renames(tree.repository, tree.commit)

    def earlier(path: str) -> str:
        if not has(head, path) or (has(tree, path) and not (path in tree.tracked() and renames.is_reused(path))):
            return path
        names = [path, *renames.other_names(path)]
        # If the commit has none of them, the file is still to be added, under its first name.
        return next((name for name in reversed(names[1:]) if has(tree, name)), path if has(tree, path) else names[-1])

    return with_paths(benchmark, earlier)
