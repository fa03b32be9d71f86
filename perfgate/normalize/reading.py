"""Prepares a profile for display: merges shapes that vary into one row, and finds each node's place."""

from dataclasses import replace

import numpy as np
from more_itertools import map_reduce

from perfgate.normalize.grouping import VARIES, grouped, with_shapes_folded
from perfgate.normalize.profile import Calls, Grouping, Profile
from perfgate.normalize.source import Place, Source, as_written, family_of, folded
from perfgate.traces.trace import Form

MIN_VARYING_SHAPES = 3
RECORDING_PLACES = "To get them, profile PyTorch with `with_stack=True`, or run `show` on a model from torch.onnx."


def for_reading(profile: Profile, by: Grouping, source: Source) -> Profile:
    if profile.log is None or not len(profile.log.event):
        return replace(profile, by=by)
    if by in ("shape", "node") and (varying := _varying_forms(profile.log, len(profile.run_us))):
        note = f"Some shapes differ from run to run, so those of each op are summed in a row whose shape is '{VARIES}'."
        profile = replace(
            profile, log=with_shapes_folded(profile.log, varying.__contains__), warnings=[*profile.warnings, note]
        )
    places = _places(profile, source, by)
    is_located = any(place.module is not None if by == "module" else place.file for place in places)
    if by in ("module", "line") and not is_located:
        profile = replace(profile, warnings=[*profile.warnings, f"This trace has no {by}s. {RECORDING_PLACES}"])
    return replace(grouped(profile, by, places), places=places)


def _places(profile: Profile, source: Source, by: Grouping) -> list[Place]:
    """Returns the source location of each label, with repeated layers merged."""
    origins = profile.origins()
    places = [path[0] for path in source.paths_of(origins)]
    if not any(place.file for place in places):
        places = list(map(as_written, origins))

    def family(place: Place) -> Place:
        return Place(family_of(place.module)) if by == "module" else place._replace(module=family_of(place.module))

    names = map_reduce(places, family, lambda place: place.module, folded)
    return [place._replace(module=names[family(place)]) for place in places]


def _varying_forms(log: Calls, run_count: int) -> set[Form]:
    """Finds shapes that most runs lack, of an op that has one such shape or another in most runs."""
    form, run = np.divmod(np.unique(log.form_of[log.node] * run_count + log.run), run_count)
    rare = (np.bincount(form) * 2 < run_count)[form]
    if not rare.any():
        return set()
    ops: dict[object, int] = {}
    op_of = np.array([ops.setdefault(each[:3], len(ops)) for each in log.forms])
    rare_forms = np.unique(form[rare])
    runs_with_one = np.bincount(np.unique(op_of[form[rare]] * run_count + run[rare]) // run_count, minlength=len(ops))
    shapes = np.bincount(op_of[rare_forms], minlength=len(ops))
    varies = (runs_with_one * 2 > run_count) & (shapes >= MIN_VARYING_SHAPES)
    return {log.forms[each] for each in rare_forms[varies[op_of[rare_forms]]].tolist()}
