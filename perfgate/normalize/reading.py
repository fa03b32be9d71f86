"""Prepares a profile for display: drops stalled runs, and merges shapes that vary into one row."""

from dataclasses import replace

import numpy as np
from more_itertools import map_reduce

from perfgate.normalize.grouping import VARIES, grouped, over_runs, with_shapes_folded
from perfgate.normalize.layers import family_of, folded
from perfgate.normalize.profile import Calls, Grouping, Profile
from perfgate.normalize.source import Place, Source, as_written
from perfgate.stats.arrays import median_of
from perfgate.traces.trace import Form
from perfgate.units import plural, time

STALL_TIMES_USUAL = 3
MAX_STALLED_SHARE = 0.05  # More slow runs than this are how the model behaves.
MIN_STALLED_TIME = 0.1  # Of all the runs' time. Less cannot mislead.
MIN_RUNS_TO_TELL = 4
MIN_VARYING_SHAPES = 3
RECORDING_PLACES = "To get them, profile PyTorch with `with_stack=True`, or run `show` on a model from torch.onnx."


def for_reading(profile: Profile, by: Grouping, source: Source) -> Profile:
    if profile.log is None or not len(profile.log.event):
        return replace(profile, by=by)
    profile = _without_stalls(profile, profile.log)
    assert profile.log
    if by in ("shape", "node") and (varying := _varying_forms(profile.log, len(profile.run_us))):
        note = f"Some shapes differ from run to run, so those of each op are summed in a row whose shape is '{VARIES}'."
        profile = replace(with_shapes_folded(profile, varying.__contains__), warnings=[*profile.warnings, note])
    places = _places(profile, source, by)
    is_located = any(place.module is not None if by == "module" else place.file for place in places)
    if by in ("module", "line") and not is_located:
        profile = replace(profile, warnings=[*profile.warnings, f"This trace has no {by}s. {RECORDING_PLACES}"])
    return replace(grouped(profile, by, places), places=places)


def _places(profile: Profile, source: Source, by: Grouping) -> list[Place]:
    """Returns the source location of each label, with repeated layers merged."""
    origins = profile.origins()
    places = source.places_of(origins)
    if not any(place.file for place in places):
        places = list(map(as_written, origins))

    def family(place: Place) -> Place:
        return Place(family_of(place.module)) if by == "module" else place._replace(module=family_of(place.module))

    names = map_reduce(places, family, lambda place: place.module, folded)
    return [place._replace(module=names[family(place)]) for place in places]


def _without_stalls(profile: Profile, log: Calls) -> Profile:
    """Drops rare runs that stalled. The first run stays, as does a slow one that makes other calls."""
    runs, usual = profile.run_us, median_of(profile.run_us)
    calls = np.bincount(log.run, minlength=len(runs))
    stalled = (runs > STALL_TIMES_USUAL * usual) & (calls == np.median(calls)) & (np.arange(len(runs)) > 0)
    is_rare = len(runs) >= MIN_RUNS_TO_TELL and stalled.sum() <= max(1, MAX_STALLED_SHARE * len(runs))
    if not is_rare or (runs[stalled] - usual).sum() <= MIN_STALLED_TIME * runs.sum():
        return profile
    inside, form_of = stalled[log.run], log.form_of[log.node]
    if not inside.any() or not np.isin(form_of[inside], form_of[~inside]).all():
        return profile
    longest = np.flatnonzero(inside)[log.own_us[inside].argmax()]
    of_its_op = np.array([form.op == log.forms[form_of[longest]].op for form in log.forms])[form_of]
    if log.own_us[of_its_op & inside].sum() < log.own_us[of_its_op & ~inside].sum():
        return profile  # The stall has not even doubled its op's time.
    note = (
        f"Left out {plural(int(stalled.sum()), 'run')} that stalled: the longest took {time(runs.max())}, where "
        f"{time(usual)} is usual. One call of {log.forms[form_of[longest]].op} took {time(log.own_us[longest])}."
    )
    return replace(over_runs(profile, ~stalled), warnings=[*profile.warnings, note])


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
