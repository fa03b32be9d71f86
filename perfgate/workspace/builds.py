"""Runs builds, and keeps each model as it was right after its own side's build."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.lfs import is_pointer
from perfgate.normalize.sample import Role
from perfgate.options import Progress
from perfgate.run.side import SideError, blaming
from perfgate.workspace.devices import SIDE_VARIABLE, Device, Step, filled_in
from perfgate.workspace.inputs import Inputs
from perfgate.workspace.large_files import LargeFiles
from perfgate.workspace.variables import SideView
from perfgate.workspace.watched_files import (
    committed_artifacts,
    digests,
    first_changed,
    installed_records,
    shared_files,
    untracked_arguments,
)

BUILD_TIMEOUT_S = 3600
Artifacts = dict[str, list[Path] | PerfgateError]  # By the path in the config: the copied files, or why there are none.


class Shell(NamedTuple):
    """Where a build runs."""

    variables: Mapping[str, str]
    job_sites: Sequence[str]  # The folders of the job's packages, which it must leave alone.

    def step(self, benchmark: Benchmark, view: SideView) -> Step:
        as_written = benchmark.build or ""
        command = filled_in(view.remapped(as_written), {}, self.variables[SIDE_VARIABLE])
        timeout_s = benchmark.timeout_s if benchmark.timeout else max(BUILD_TIMEOUT_S, benchmark.timeout_s)
        return Step("build", as_written, view.tree, command, self.variables, timeout_s)


@dataclass(frozen=True)
class _HeadBuild:
    view: SideView
    shell: Shell
    untouched: list[str]  # Untracked files that a command names, which were there before and were not written.


class Builds:
    """Runs each build once in each tree, and again only if another build may have overwritten its files."""

    def __init__(self, progress: Progress, device: Device, large_files: LargeFiles) -> None:
        self.progress = progress
        self._device = device
        self._large_files = large_files
        self._built: dict[object, Artifacts | PerfgateError] = {}
        self._newest: dict[Path, object] = {}  # By tree: the key of the build that ran last.
        self._at_the_head: dict[str | None, _HeadBuild] = {}  # By command.
        self.count = 0  # Of the runs of any build.

    def build(self, role: Role, view: SideView, inputs: Inputs, shell: Shell, others: list[Inputs]) -> list[Path]:
        """Builds, and gives a copy of the artifact's files. One run serves all of `others` with the same build."""
        command, artifact = inputs.benchmark.build, inputs.artifact
        key = (view.tree.root, command, shell.variables["PATH"])
        built = self._built.get(key)
        is_stale = isinstance(built, dict) and (
            (artifact and artifact not in built) or (inputs.needs_tree and key != self._newest[view.tree.root])
        )
        if built is None or is_stale:
            sharing = [inputs, *(each for each in others if each.benchmark.build == command)]
            self._newest[view.tree.root] = key
            try:
                built = self._run_watched(sharing, others, role, view, shell)
            except PerfgateError as error:
                built = error
            self._built[key] = built
        outcome = built if isinstance(built, PerfgateError) else built[artifact] if artifact else []
        if isinstance(outcome, PerfgateError):
            raise outcome
        return outcome

    def _run_watched(
        self, sharing: list[Inputs], others: list[Inputs], role: Role, view: SideView, shell: Shell
    ) -> Artifacts:
        """Builds, and refuses a build that changes what another side or benchmark runs."""
        first = sharing[0].benchmark
        root = view.tree.whole()
        shared = {} if view.is_head else digests(shared_files(sharing, view, shell.variables))
        committed = digests(committed_artifacts(others, view))
        arguments = {word: _state(root / word) for word in untracked_arguments(sharing, view)}
        installed = installed_records(shell.job_sites)
        models = self._run_for(sharing, role, view, shell)
        if changed := installed.items() ^ installed_records(shell.job_sites).items():
            raise SideError(
                Role.HEAD,
                f"{min(changed)[0].parent} was replaced by the {role}'s build, so both sides would run the same. "
                "Install that package again, and have the build use a plain `pip install` or `uv pip install`",
            )
        if path := first_changed(shared):
            raise SideError(
                Role.HEAD,
                f"{path} was replaced by the {role}'s build, so both sides would run the same. "
                "Have the build write or install only inside its own checkout",
            )
        if path := first_changed(committed):
            raise SideError(
                Role.HEAD,
                f"the {role}'s build overwrote {path.relative_to(root).as_posix()}, which is another benchmark's "
                "committed model. Have it write to a file of its own",
            )
        if view.is_head:
            untouched = [word for word, state in arguments.items() if _state(root / word) == state]
            self._at_the_head[first.build] = _HeadBuild(view, shell, untouched)
        elif head := self._at_the_head.get(first.build):
            self._refuse_leftovers(first, head, [word for word in head.untouched if (root / word).is_file()])
        return models

    def _refuse_leftovers(self, benchmark: Benchmark, head: _HeadBuild, made_elsewhere: list[str]) -> None:
        """Builds the head again without these files, which another side's build makes, to see that it makes them."""
        if not made_elsewhere:
            return
        with ExitStack() as stack:
            for word in made_elsewhere:
                stack.enter_context(head.view.tree.scratch.setting_aside(head.view.tree.root / word))
            with blaming(Role.HEAD):
                self._run(benchmark, Role.HEAD, head.view, head.shell)
                for word in made_elsewhere:
                    if not (head.view.tree.root / word).is_file():
                        raise PerfgateError(
                            f"the build did not write {word}, and a file left from an earlier build does not count"
                        )

    def _run_for(self, sharing: list[Inputs], role: Role, view: SideView, shell: Shell) -> Artifacts:
        tree, first, scratch = view.tree, sharing[0].benchmark, view.tree.scratch.directory
        owners = {each.artifact: each.companions for each in sharing if each.artifact}
        places = {model: tree.whole() / view.remapped(model) for model in owners}
        private = {model: view.folders.counterpart(places[model]) for model in owners if Path(model).is_absolute()}
        states = {place: _state(place) for place in (*places.values(), *private.values())}

        def unwritten() -> list[str]:
            same = (model for model, place in places.items() if states[place] and _state(place) == states[place])
            return [model for model in same if not tree.holds(str(places[model]))]

        self._run(first, role, view, shell)
        # A build that asks for the temporary or home folder is given the side's own.
        places |= {
            model: place for model, place in private.items() if place.is_file() and scratch in place.resolve().parents
        }
        # The build may have found a model up to date, or may no longer make it. Only a run without it can tell.
        if leftovers := set(filter(None, (_own_entry(places[model], view) for model in unwritten()))):
            with ExitStack() as stack:
                for leftover in leftovers:
                    stack.enter_context(tree.scratch.setting_aside(leftover))
                self._run(first, role, view, shell)
                missing = [model for model, place in places.items() if not place.is_file()]
        else:
            missing = []
        stale = missing + [model for model in unwritten() if not _is_committed_link(places[model], view)]
        return {
            model: _not_written(model)
            if model in stale or not place.is_file()
            else self._keep(place, owners[model], view)
            for model, place in places.items()
        }

    def _run(self, benchmark: Benchmark, role: Role, view: SideView, shell: Shell) -> None:
        self.count += 1
        self.progress.step(f"building at the {role}: {benchmark.build}")
        try:
            self._device.run(shell.step(benchmark, view))
        except PerfgateError as error:
            # It may have read a Git LFS pointer that `sources` does not list.
            if not self._large_files.fetch_the_rest(view.tree, error):
                raise
            self._run(benchmark, role, view, shell)

    def _keep(self, model: Path, companions: Callable[[Path], list[str]], view: SideView) -> list[Path] | PerfgateError:
        """Copies a model's files, since a later build may write to the same place."""
        try:
            if is_pointer(model) and model.is_relative_to(view.tree.root):
                return view.tree.with_companions(model.relative_to(view.tree.root).as_posix(), companions)
            names = companions(model)
        except PerfgateError as error:
            return error
        folder = view.tree.new_directory("model")
        kept = [Path(shutil.copyfile(model, folder / model.name))]
        for name in names:
            source = next(filter(os.path.isfile, (model.parent / name, model.resolve().parent / name)), None)
            if source and (target := (folder / name).resolve()).is_relative_to(folder):
                target.parent.mkdir(parents=True, exist_ok=True)
                kept.append(Path(shutil.copyfile(source, target)))
        return kept


def _state(path: Path) -> list[tuple[int, ...]] | None:
    """Gives a value that changes whenever a file is written, or a link on the way to it is made again."""
    if not path.is_file():
        return None
    facts = [path.stat(), *(each.lstat() for each in (path, *path.parents) if each.is_symlink())]
    return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in facts]


def _own_entry(model: Path, view: SideView) -> Path | None:
    """Finds the untracked file or link inside the tree by which the model is there."""
    root = view.tree.root
    inside = [each for each in (*reversed(model.parents), model) if root in each.parents and ".." not in each.parts]
    entry = next((each for each in inside if each.is_symlink() or each == model), None)
    return entry if entry and entry.relative_to(root).as_posix() not in view.tree.tracked() else None


def _is_committed_link(model: Path, view: SideView) -> bool:
    """Whether the head's model is a tracked link. On another side, such a link would lead to the head's file."""
    return view.is_head and model.is_relative_to(view.tree.root) and model.is_symlink() and not _own_entry(model, view)


def _not_written(model: str) -> PerfgateError:
    return PerfgateError(
        f"the build did not write {model}, and a file left from an earlier build does not count. "
        "Check `model`, or have the build write or link the model inside the checkout"
    )
