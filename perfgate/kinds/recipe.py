"""Hashes what a benchmark is made from. Approvals and recordings are bound to this hash, so it must never change."""

import posixpath
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from perfgate.config.places import BASELINES_FOLDER
from perfgate.config.schema import Benchmark
from perfgate.environments.pins import wheels_in
from perfgate.git.trees import Tree
from perfgate.kinds import kind_of
from perfgate.kinds.sides import requirements_in
from perfgate.workspace.hashes import NOT_IN_A_RECIPE, digest, file_digest, hashed_settings, source_paths, text_digest
from perfgate.workspace.inputs import input_paths


def recipe(
    benchmark: Benchmark, tree: Tree, baselines: Callable[[], Collection[str]], in_git_only: bool = False
) -> str:
    """Hashes a benchmark's files and settings, with the same result on any machine.

    `baselines` lists the folders that `update` writes to. `in_git_only` leaves out the files that git ignores, which
    no other commit's tree can have.
    """

    def counts(path: str) -> bool:
        return not in_git_only or bool(tree.find(path) and not tree.is_ignored(path) and not Path(path).is_absolute())

    def is_baseline(path: str) -> bool:
        return path.endswith(".json") and posixpath.dirname(path) in baselines()

    inputs, sources = kind_of(benchmark).inputs(benchmark), source_paths(benchmark.sources, tree, not in_git_only)
    made_from: list[Any] = [{p: text_digest(tree.file(p)) for p in sources if counts(p) and not is_baseline(p)}]
    if artifact := inputs.committed_artifact:
        files = tree.with_companions(artifact, inputs.companions) if counts(artifact) else []
        made_from.append(list(map(file_digest, files)))
    elif inputs.is_whole_tree:
        paths = (path for path in tree.tracked() if not path.startswith(f"{BASELINES_FOLDER}/"))
        made_from.append({path: tree.tracked()[path].id for path in paths if not is_baseline(path)})
    named = [benchmark.requirements, benchmark.library, *benchmark.custom_ops, *benchmark.plugin_libraries]
    named += [inputs.script] if inputs.script and tree.find(inputs.script) else []
    named += [path for each in (benchmark, *benchmark.cases.values()) for path in input_paths(each, tree.find)]
    # What a build makes, or the machine provides, is not the same everywhere.
    committed = [path for path in named if path and (not benchmark.build or path in tree.tracked())]
    digests = [text_digest(tree.file(path)) for path in committed if not Path(path).is_absolute() and counts(path)]
    if benchmark.requirements and wheels_in(tree) and (requirements := requirements_in(tree, benchmark)):
        digests += requirements.local_wheels
    return digest([made_from, digests, hashed_settings(benchmark, NOT_IN_A_RECIPE)])
