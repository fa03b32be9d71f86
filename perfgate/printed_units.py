"""Recognises the units in which benchmarks print their results, such as `msec`, `ops/ms` and `Megabytes`."""

import re
import unicodedata
from typing import NamedTuple

from perfgate.measures import COST, LATENCY, MEMORY, SCORE, THROUGHPUT, Measure

PREFIXES = {"": 1.0, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "nano": 1e-9, "micro": 1e-6, "milli": 1e-3}
SECONDS = {prefix + word: scale for prefix, scale in PREFIXES.items() for word in ("s", "sec", "second")}
SECONDS |= {"min": 60.0, "minute": 60.0, "hr": 3600.0, "hour": 3600.0, "ps": 1e-12}
MULTIPLES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "kilo": 1e3, "mega": 1e6, "giga": 1e9, "tera": 1e12}
MULTIPLES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40, "kibi": 2.0**10, "mebi": 2.0**20}
BYTES = {prefix + word: scale for prefix, scale in MULTIPLES.items() for word in ("b", "byte")}
SHORT_RATES = {"fps": "frame", "qps": "query", "rps": "request", "tps": "t", "ips": "it", "iops": "op", "hz": "op"}
SHORT_RATES |= {"khz": "kop", "mhz": "mop", "bps": "bit", "kbps": "kbit", "mbps": "mbit", "gbps": "gbit"}
MULTIPLIED = re.compile(r"([kmgt]i?)(op|flop|item|elem|tok|token|req|request|it|iter|row|msg|bit|sample|frame)")
SYNONYMS = dict.fromkeys(("", "op", "it", "iter", "iteration", "call", "loop"), "run")
SYNONYMS |= {"tok": "token", "req": "request"}
DIRECTIONS = {"higher": SCORE, "lower": COST}


class Meaning(NamedTuple):
    """What a unit says about a value."""

    measure: Measure
    scale: float  # To microseconds, bytes or things a second.
    thing: str  # What it counts, as "token" in ms/token.


def meaning_of(unit: str) -> Meaning | None:
    """Returns None for a unit that is no time, size or rate."""
    spelt = unicodedata.normalize("NFKC", unit).lower().replace("_", " ").replace(" per ", "/").replace(" ", "")
    amount, _, per = (f"{SHORT_RATES[spelt]}/s" if spelt in SHORT_RATES else spelt).partition("/")
    amount = _singular(amount)
    per = "hour" if per == "h" else _singular(per)
    if amount in SECONDS:
        return None if per in SECONDS else Meaning(LATENCY, SECONDS[amount] * 1e6, SYNONYMS.get(per, per))
    if per not in SECONDS:
        return Meaning(MEMORY, BYTES[amount], SYNONYMS.get(per, per)) if amount in BYTES else None
    if amount in BYTES:
        return Meaning(THROUGHPUT, BYTES[amount] / SECONDS[per], "byte")
    multiplied = MULTIPLIED.fullmatch(amount)
    prefix, thing = multiplied.groups() if multiplied else ("", amount)
    return Meaning(THROUGHPUT, MULTIPLES[prefix] / SECONDS[per], SYNONYMS.get(thing, thing))


def _singular(word: str) -> str:
    return word if word in SECONDS else word.removesuffix("s")


def values_in(value: float, unit: str) -> dict[Measure, float]:
    """Converts a value to its measure. One of an unknown unit is given as both, for the config to choose from."""
    meaning = meaning_of(unit)
    return {meaning.measure: value * meaning.scale} if meaning else dict.fromkeys(DIRECTIONS.values(), value)


def fault_in(value: float, unit: str) -> str | None:
    """Says why a value cannot be judged. A time of zero measures nothing, and must not read as a speed-up."""
    if (meaning := meaning_of(unit)) and meaning.measure is not MEMORY:
        return None if 0 < value < float("inf") else f"its {meaning.measure.name} is not a number above zero"
    return None if 0 <= value < float("inf") else f"its value is {value}, and only zero or more has a ratio"
