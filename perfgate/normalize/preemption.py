"""Takes the time that a run waited for a core out of the op calls in which it waited."""

import numpy as np

from perfgate.stats.arrays import Floats, Integers


def without_waits(own_us: Floats, node_of: Integers, run_of: Integers, waits_us: Floats, wall_us: Floats) -> Floats:
    """Subtracts each run's wait for a core from its calls. Three arguments are by call, and the last two by run.

    Only a run's whole wait is known. A wait is far longer than a call's usual variation, so it is taken from the calls
    that most exceed their node's quickest. What that leaves is of nodes that waited in every run, and is spread evenly.
    """
    quickest = np.full(node_of.max(initial=0) + 1, np.inf)
    np.minimum.at(quickest, node_of, own_us)
    excess, corrected = own_us - quickest[node_of], own_us.copy()
    for run in np.flatnonzero(waits_us).tolist():
        calls = np.flatnonzero(run_of == run)
        calls = calls[np.argsort(-excess[calls])]
        taken = np.diff(np.minimum(np.cumsum(excess[calls]), waits_us[run]), prepend=0.0)
        corrected[calls] -= taken
        corrected[calls] *= (wall_us[run] - waits_us[run]) / (wall_us[run] - taken.sum())
    return corrected
