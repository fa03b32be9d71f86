"""Runs builds, and keeps each model as it was right after its own side's build."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.git.lfs import is_pointer
from perfgate.normalize.sample import Role
from perfgate.options import Progress
from perfgate.run.side import SideError, blaming
from perfgate.workspace.devices import Device, Step
from perfgate.workspace.hashes import file_digest
from perfgate.workspace.inputs import Inputs
from perfgate.workspace.large_files import LargeFiles
from perfgate.workspace.variables import SideView

MAX_FILES_IN_A_FOLDER = 2000
NOT_WRITTEN = "the build did not write {}, and a file left from an earlier build does not count"
Artifacts = dict[str, list[Path] | PerfgateError]  # By the path in the config: the copied files, or why there are none.


class Builds:
    """Runs each build once in each tree, and again only if another build may have overwritten its files."""

    def __init__(self, progress: Progress, device: Device, large_files: LargeFiles) -> None:
        self._progress = progress
        self._device = device
        self._large_files = large_files
        self._built: dict[object, Artifacts | PerfgateError] = {}
        self._newest: dict[Path, object] = {}  # By tree: the key of the build that ran last.
        # By command: the head's build, and the untracked files that a command names and that it did not write.
        self._at_the_head: dict[str, tuple[Step, list[str]]] = {}
        self.count = 0  # Of the runs of any build.

    def build(self, build: Step, inputs: Inputs, others: list[Inputs], job_sites: Sequence[str]) -> list[Path]:
        """Builds, and gives a copy of the artifact's files. One run serves all of `others` with the same build."""
        command = build.as_written
        root = build.view.tree.root
        artifact = inputs.artifact
        key = root, command, build.variables["PATH"]
        built = self._built.get(key)
        may_be_overwritten = inputs.needs_tree and key != self._newest.get(root)
        is_stale = isinstance(built, dict) and (may_be_overwritten or (artifact and artifact not in built))
        if built is None or is_stale:
            sharing = [inputs, *(each for each in others if each.benchmark.build == command)]
            self._newest[root] = key
            try:
                built = self._run_watched(build, sharing, others, job_sites)
            except PerfgateError as error:
                built = error
            self._built[key] = built
        outcome = built if isinstance(built, PerfgateError) else built[artifact] if artifact else []
        if isinstance(outcome, PerfgateError):
            raise outcome
        return outcome

    def _run_watched(self, build: Step, sharing: list[Inputs], others: list[Inputs], sites: Sequence[str]) -> Artifacts:
        """Builds, and refuses a build that changes the job's `sites`, or what another side or benchmark runs."""
        view = build.view
        root = view.tree.whole()
        shared = _digests(() if view.is_head else _shared_files(sharing, view, build.variables))
        artifacts = filter(None, (each.committed_artifact for each in others))
        committed = _digests(root / path for path in artifacts if view.tree.holds(path))
        arguments = {word: _state(root / word) for word in _untracked_arguments(sharing, view)}
        installed = _installed_records(sites)
        models = self._run_for(build, sharing)
        replaced = f"was replaced by the {build.role}'s build, so both sides would run the same"
        if changed := installed.items() ^ _installed_records(sites).items():
            fix = "Install that package again, and have the build use a plain `pip install` or `uv pip install`"
            raise SideError(Role.HEAD, f"{min(changed)[0].parent} {replaced}. {fix}")
        if path := _first_changed(shared):
            fix = "Have the build write or install only inside its own checkout"
            raise SideError(Role.HEAD, f"{path} {replaced}. {fix}")
        if path := _first_changed(committed):
            model = f"{path.relative_to(root).as_posix()}, which is another benchmark's committed model"
            fix = "Have it write to a file of its own"
            raise SideError(Role.HEAD, f"the {build.role}'s build overwrote {model}. {fix}")
        if view.is_head:
            untouched = [word for word, state in arguments.items() if _state(root / word) == state]
            self._at_the_head[build.as_written] = build, untouched
        elif build.as_written in self._at_the_head:
            self._refuse_leftovers(*self._at_the_head[build.as_written], root)
        return models

    def _refuse_leftovers(self, head: Step, untouched: list[str], other_root: Path) -> None:
        """Checks that the head's build can make those of its untouched files that another side's build has made."""
        files = {word: head.view.tree.root / word for word in untouched if (other_root / word).is_file()}
        with blaming(Role.HEAD):
            for word in self._missing_without(head, files.values(), files):
                raise PerfgateError(NOT_WRITTEN.format(word))

    def _missing_without(self, build: Step, leftovers: Collection[Path], files: Mapping[str, Path]) -> list[str]:
        """Builds again with the leftovers set aside, if there are any, and names the files that are then missing."""
        if not leftovers:
            return []
        with ExitStack() as stack:
            for leftover in leftovers:
                stack.enter_context(build.view.tree.scratch.setting_aside(leftover))
            self._run(build)
            return [name for name, file in files.items() if not file.is_file()]

    def _run_for(self, build: Step, sharing: list[Inputs]) -> Artifacts:
        view = build.view
        tree = view.tree
        owners = {each.artifact: each.companions for each in sharing if each.artifact}
        places = {model: tree.whole() / view.remapped(model) for model in owners}
        private = {model: view.folders.counterpart(places[model]) for model in owners if Path(model).is_absolute()}
        states = {place: _state(place) for place in (*places.values(), *private.values())}

        def unwritten() -> list[str]:
            same = (model for model, place in places.items() if states[place] and _state(place) == states[place])
            return [model for model in same if not tree.holds(str(places[model]))]

        self._run(build)
        # A build that asks for the temporary or home folder is given the side's own.
        for model, place in private.items():
            if place.is_file() and tree.scratch.directory in place.resolve().parents:
                places[model] = place
        # The build may have found a model up to date, or may no longer make it. Only a run without it can tell.
        leftovers = set(filter(None, (_own_entry(places[model], view) for model in unwritten())))
        stale = self._missing_without(build, leftovers, places)
        stale += [model for model in unwritten() if not _is_committed_link(places[model], view)]
        fix = "Check `model`, or have the build write or link the model inside the checkout"
        artifacts: Artifacts = {model: PerfgateError(f"{NOT_WRITTEN.format(model)}. {fix}") for model in places}
        written = [model for model, place in places.items() if model not in stale and place.is_file()]
        return artifacts | {model: self._keep(places[model], owners[model], view) for model in written}

    def _run(self, build: Step) -> None:
        self.count += 1
        self._progress.step(f"building at the {build.role}: {build.as_written}")
        try:
            self._device.run(build)
        except PerfgateError as error:
            # It may have read a Git LFS pointer that `sources` does not list.
            if not self._large_files.fetch_the_rest(build.view.tree, error):
                raise
            self._run(build)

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


def _shared_files(sharing: list[Inputs], view: SideView, variables: Mapping[str, str]) -> list[Path]:
    """Lists the files outside any tree that the settings name, and that the head's side may go on to use."""
    words = [word for each in sharing for word in (*each.arguments, *each.libraries)]
    words += [shutil.which(each.arguments[0], path=variables["PATH"]) or "" for each in sharing if each.arguments]
    for each in (each for each in sharing if not each.artifact):  # An artifact is copied after its own build.
        build = re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], ""), each.benchmark.build or "")
        words += [word for word in re.split(r"[\s;&|<>'\"]+", build) if not word.endswith(".log")]
    places = [Path(view.remapped(os.path.expanduser(word.rpartition("=")[2]))) for word in words]  # noqa: PTH111
    scratch = view.tree.scratch.directory
    outside = (each.resolve() for each in places if each.is_absolute())
    files = (file for place in outside if not scratch.is_relative_to(place) for file in _files_at(place))
    return [file for file in files if not any(map(file.is_relative_to, (scratch, *view.folders.shared)))]


def _files_at(place: Path) -> Iterable[Path]:
    return islice(place.rglob("*"), MAX_FILES_IN_A_FOLDER) if place.is_dir() else [place]


def _untracked_arguments(sharing: list[Inputs], view: SideView) -> list[str]:
    """Lists the files in a side's tree that its commands name and that git lacks."""
    words = (word.rpartition("=")[2] for each in sharing for word in each.arguments)
    inside = (word for word in words if word and not Path(word).is_absolute() and ".." not in Path(word).parts)
    return [word for word in inside if os.path.isfile(view.tree.root / word) and not view.tree.holds(word)]  # noqa: PTH113


def _installed_records(sites: Iterable[str]) -> dict[Path, str]:
    """Hashes the list of files of each installed package."""
    return _digests(record for site in sites for record in Path(site).glob("*.dist-info/RECORD"))


def _digests(paths: Iterable[Path]) -> dict[Path, str]:
    found = {}
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            found[path] = file_digest(path)
    return found


def _first_changed(before: dict[Path, str]) -> Path | None:
    now = _digests(before)
    return next((path for path, digest in before.items() if now.get(path) != digest), None)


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
