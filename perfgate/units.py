"""Quantities as people write them, such as `5 %`, `12ms` and `600 MB`, read and written."""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

Unit = Literal["change", "us", "bytes", "count", "share", "rate", "error"]

MICROSECONDS = {"ns": 1e-3, "us": 1.0, "μs": 1.0, "ms": 1e3, "s": 1e6, "sec": 1e6, "m": 6e7, "min": 6e7, "h": 3.6e9}
BYTES = {"b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30}
RATES = {"/s": 1.0, "/sec": 1.0, "/min": 1 / 60, "/h": 1 / 3600}
FROM_ZERO = 1e5  # A count of zero is read as a millionth, so that it has a ratio.
QUANTITY = re.compile(r"\+?(\d{1,15}(?:\.\d*)?|\.\d+) *(\D*)", re.ASCII)


def parse_percent(value: object) -> float:
    """Parses a percentage into a fraction: 0.05 for `5%`."""
    return _parse(value, {"%": 1.0}, "a percentage", "5%") / 100


def parse_time(value: object) -> float:
    """Parses a time into microseconds."""
    return _parse(value, MICROSECONDS, "a time", "12ms, 250us or 1.5s")


def parse_size(value: object) -> float:
    """Parses a size into bytes."""
    return _parse(value, BYTES, "a size", "600MB or 1.5GiB")


def parse_rate(value: object) -> float:
    """Parses a rate into items per second."""
    return _parse(str(value).replace(" ", ""), RATES, "a rate", "20/s")


def _parse(value: object, units: dict[str, float], what: str, example: str) -> float:
    """Parses a number with one of the units. A bare number is an error."""
    # NFKC makes one of the two micro signs, and a space of a no-break space.
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if re.search(r"\d,\d", text):
        raise ValueError(f"'{text}' has a comma. Use a decimal point and no separators, as in {example}")
    match = QUANTITY.fullmatch(text)
    if match and not match[2]:
        reading = f" ({text}% or {float(text) * 100:g}%?)" if "%" in units else ""
        raise ValueError(f"'{text}' has no unit{reading}. Write it like {example}")
    if not match or match[2].lower() not in units:
        raise ValueError(f"'{text}' is not {what} of zero or more. Write it like {example}")
    return float(match[1]) * units[match[2].lower()]


def time(microseconds: float) -> str:
    units = ("s", 1e6), ("ms", 1e3), ("µs", 1.0)
    return _scaled(microseconds, (*units, ("ns", 1e-3)) if 0 < abs(microseconds) < 0.0995 else units)


def signed_time(microseconds: float) -> str:
    return f"{'+' if microseconds > 0 else ''}{time(microseconds)}"


def size(byte_count: float) -> str:
    return _scaled(byte_count, (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)))


def percent(fraction: float) -> str:
    """Formats a fraction as a percentage, as it would be typed in a config."""
    return f"{round(fraction * 100, 3):g}%"


def change(fraction: float) -> str:
    if fraction > FROM_ZERO:
        return "+∞"
    return f"{fraction:+,.0%}" if abs(fraction) >= 1 else f"{fraction:+.1%}"


def interval(low: float, high: float, write: Callable[[float], str] = change) -> str:
    return f"{write(low)} … {write(high)}"


def estimate(value: float, low: float, high: float, write: Callable[[float], str] = change) -> str:
    """Formats a value, and then its interval unless that is a point."""
    return write(value) if low == high else f"{write(value)} ({interval(low, high, write)})"


def count(calls: float) -> str:
    return f"{round(calls, 2):,.10g}"


def rate(a_second: float) -> str:
    return f"{float(f'{a_second:.3g}'):,.10g}"


def small(number: float) -> str:
    """Formats a number to two digits, as in 0.02 and 3e-7."""
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{number:.2g}")


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _scaled(value: float, units: tuple[tuple[str, float], ...]) -> str:
    unit, scale = next((each for each in units if abs(value) >= each[1] * 0.9995), units[-1])
    scaled = value / scale
    decimals = 0 if abs(scaled) >= 99.95 or scaled == 0 else 1 if abs(scaled) >= 9.995 else 2
    return f"{scaled:.{decimals}f} {unit}"


WRITERS: dict[Unit, Callable[[float], str]] = {
    "change": change,
    "us": time,
    "bytes": size,
    "count": count,
    "rate": lambda a_second: f"{rate(a_second)}/s",
    "error": small,
    "share": lambda share: f"{share:.1%}",
}
