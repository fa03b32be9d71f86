"""Fits the head's settings to a commit that has none of its own, by following the files that were moved."""

import posixpath
import re
from collections.abc import Callable
from functools import cached_property

from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark
from perfgate.git.repository import Repository
from perfgate.git.trees import CommitTree, Tree

PATH_KEYS = ("model", "asv", "library", "requirements", "sample")
KEYS_WITH_PATHS = ("custom_ops", "plugins", "sources", "command", "program", "pytest", "server")
SHELL_KEYS = ("build", "deploy")
SHELL_WORD = re.compile(r"""[^\s"'=;|&<>()]+""")
# The path stops before a glob's first wildcard, and before the name of a test.
PATH_IN_A_WORD = re.compile(r"(\./|)([^*?\[:]+?)(/?$|::.*|/[^/]*[*?\[].*)")
FIRST_PARENTS = ("-c", "log.diffMerges=separate", "log", "--first-parent", "-m", "--no-show-signature", "--no-follow")


def with_earlier_paths(benchmark: Benchmark, head: Tree, tree: CommitTree) -> Benchmark:
    """Gives each path that was moved between the head and a commit the name that it has there."""
    renames = Renames(tree.repository, tree.commit)

    def earlier(path: str) -> str:
        if not head.has(path) or (tree.has(path) and not (path in tree.tracked() and renames.is_reused(path))):
            return path
        names = [path, *renames.other_names(path)]
        # If the commit has none of them, the file is still to be added, under its first name.
        return next((name for name in reversed(names[1:]) if tree.has(name)), path if tree.has(path) else names[-1])

    return _with_paths(benchmark, earlier)


def _with_paths(benchmark: Benchmark, new_path: Callable[[str], str]) -> Benchmark:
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


class Renames:
    """The moves on the way from the working tree to a commit, which may also be ahead of it or on another branch."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self._commit = repository, commit

    def other_names(self, path: str) -> list[str]:
        """Lists the names that a file or a folder takes on the way."""
        names = [path]
        for here, there in self._moves:
            inside = here.removeprefix(names[-1]) if here.startswith(f"{names[-1]}/") else None
            if here == names[-1]:
                names.append(there)
            elif inside and there.endswith(inside) and posixpath.dirname(there):
                names.append(there.removesuffix(inside))
        return names[1:]

    def is_reused(self, path: str) -> bool:
        """Whether a name was given to a new file since the commit."""
        added = ("--no-renames", "--diff-filter=A", "--format=%H", "--name-only", f"{self._commit}..HEAD")
        return bool(self._repository.output(*FIRST_PARENTS, *added, "--", path))

    @cached_property
    def _moves(self) -> list[tuple[str, str]]:
        log = *FIRST_PARENTS, "--no-relative", "--format="
        back = self._repository.renames("diff", "--cached", "--no-relative")
        back += self._repository.renames(*log, f"{self._commit}..HEAD")
        forward = self._repository.renames(*log, "--reverse", f"HEAD..{self._commit}")
        return [(new, old) for old, new in back] + forward
