"""Every call in the runs that were kept. All of a profile's tables are sums over these, so that they agree."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from perfgate.stats.arrays import Floats, Integers
from perfgate.traces.trace import Form, Label, PoolLog

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Calls:
    """A profile's op calls, stored by column."""

    forms: list[Form]
    labels: list[Label]
    form_of: Integers  # By node, as is the next.
    label_of: Integers
    node_of_event: Integers  # For the whole trace, as is the pool's log.
    event: Integers  # By call, as are the next three.
    run: Integers
    own_us: Floats
    counts: Floats | None = None  # How many calls each stands for, if that is not always one.
    pool: PoolLog = field(default_factory=PoolLog)

    @property
    def node(self) -> Integers:
        return self.node_of_event[self.event]

    @property
    def is_op(self) -> Mask:
        return np.array([form.kind == "op" for form in self.forms])[self.form_of][self.node]

    def only(self, wanted: Mask) -> Self:
        counts = None if self.counts is None else self.counts[wanted]
        return replace(self, event=self.event[wanted], run=self.run[wanted], own_us=self.own_us[wanted], counts=counts)


def sum_by_cell(cell_of: Integers, values: Floats, cell_count: int) -> tuple[Integers, Floats]:
    if cell_count <= len(cell_of):
        return np.arange(cell_count), np.bincount(cell_of, values, minlength=cell_count).astype(np.float64)
    # Shapes that change with every run would make the full table of groups by runs enormous.
    cells, position = np.unique(cell_of, return_inverse=True)
    return cells, np.bincount(position, values).astype(np.float64)
