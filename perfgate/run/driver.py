"""The part of sampling in workers that only some kinds of benchmark need."""

from collections.abc import Mapping, Sequence

from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import Role
from perfgate.run.sampler import Subject
from perfgate.run.session import Session
from perfgate.run.side import RefusedError, own_case
from perfgate.worker.contract import CaseSpec

Profiles = dict[Subject, dict[Role, Profile]]


class Driver:
    """Chooses a subject's inputs and completes its profiles. This one takes both as they are."""

    def cases(self, session: Session, subject: Subject) -> Mapping[Role, CaseSpec]:
        """Says what each side's worker is to enter."""
        return {role: own_case(side) for role, side in subject.sides.items()}

    def falls_back(self, subject: Subject, error: RefusedError) -> bool:
        """Chooses other inputs for a side that refused these. Returns false if there are none."""
        return False

    def input_ids(self, subject: Subject, role: Role) -> tuple[str, ...]:
        return ()

    def varies_from_run_to_run(self, subject: Subject) -> bool:
        """Whether even a slow case needs several profiled runs to show which ops it calls."""
        return False

    def complete(self, session: Session, profiles: Profiles, to_locate: Sequence[Subject]) -> None:
        """Adds what the profiles lack, and notes what they show. Nothing runs in the session afterwards."""
