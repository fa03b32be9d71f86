"""What `calibrate` prints."""

from dataclasses import dataclass

from perfgate.units import percent


@dataclass(frozen=True)
class Calibration:
    """What `calibrate` found for one case."""

    case: str
    trials: int
    false_alarms: int
    inconclusive: int
    planted: float
    caught: int
    budget: float
    seconds_to_verdict: float
    pair_sd: float
    time_limit_s: float
    smallest_slowdown: float  # Beyond the budget.
    recommended_budgets: dict[str, float]
    recommended_noise: float


def render(found: Calibration) -> str:
    budgets = ", ".join(
        f"{name}: {{max_regression: {percent(size)}}}" for name, size in found.recommended_budgets.items()
    )
    return f"""{found.case}
  unchanged          {found.false_alarms} false alarms and {found.inconclusive} inconclusive in {found.trials} trials \
at a {percent(found.budget)} budget, {found.seconds_to_verdict:.1f} s each
  planted +{percent(found.planted):9} caught {found.caught} of {found.trials} times
  one pair varies by {found.pair_sd:.2%} (sd), so within {found.time_limit_s:g} s it should see a slowdown of \
{found.smallest_slowdown:.1%} beyond the budget
  tightest budgets that an unchanged model passes quickly:
    budgets: {{{budgets}}}
  for stored timings, if every job runs on this very machine:
    noise: {percent(found.recommended_noise)}
  On shared runners keep at least 15%: jobs differ by more than trials within one job.
"""
