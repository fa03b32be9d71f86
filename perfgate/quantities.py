"""How numbers are written for people."""


def time(microseconds: float) -> str:
    return _scaled(microseconds, (("s", 1e6), ("ms", 1e3), ("µs", 1.0)))


def size(byte_count: float) -> str:
    return _scaled(byte_count, (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)))


def percent(fraction: float) -> str:
    """A setting, as it would be typed."""
    return f"{round(fraction * 100, 3):g}%"


def change(fraction: float) -> str:
    return f"{fraction:+,.0%}" if abs(fraction) >= 1 else f"{fraction:+.1%}"


def count(calls: float) -> str:
    return f"{round(calls, 2):,.10g}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _scaled(value: float, units: tuple[tuple[str, float], ...]) -> str:
    unit, scale = next((each for each in units if abs(value) >= each[1] * 0.9995), units[-1])
    scaled = value / scale
    decimals = 0 if abs(scaled) >= 99.95 or scaled == 0 else 1 if abs(scaled) >= 9.995 else 2
    return f"{scaled:.{decimals}f} {unit}"
