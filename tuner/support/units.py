"""Durations, times and sizes as people write and read them."""

import math
import re

from tuner.errors import InputError

_SECONDS = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    "ms": 0.001,
}
# A number and its unit, as "30m" is in "1h 30m".
_PART = r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+|$)\s*"


def parse_seconds(value: object) -> float:
    """Read seconds from a number, or from text such as "90s", "10m" or "1h 30m"."""
    seconds = 0.0
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(value)
    elif isinstance(value, str) and len(value) < 50 and re.fullmatch(f"(?:{_PART})+", text := value.strip().lower()):
        parts = re.findall(_PART, text)
        # In "1h30" the unit of the last number is a guess.
        if all(unit in _SECONDS and (unit or len(parts) == 1) for _, unit in parts):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds < math.inf:
        raise InputError(f'{value!r} is not a positive duration; write it like "90s", "10m" or "1h 30m"')
    return seconds


def parse_bytes(value: object) -> int:
    """Read bytes from a number, or from text such as "64 MiB" or "1.5GB"."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if match is None:
        raise InputError(f'{value!r} is not a size; write it like "64MiB" or "1.5GB"')

    number, prefix, is_binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if is_binary else 1000) ** power)


def parse_celsius(value: object) -> float:
    """Read degrees Celsius from a number, or from text such as "45 °C"."""
    match = re.fullmatch(r"(\d{1,3}(?:\.\d+)?)\s*°?\s*c?", str(value).strip().lower())
    if match is None or not 0 < float(match[1]) <= 150:
        raise InputError(f"{value!r} is not a temperature; give degrees Celsius up to 150, such as 45")
    return float(match[1])


def format_ns(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return "-"
    return _scaled(nanoseconds, 1000, ("ns", "µs", "ms", "s"))


def format_bytes(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def format_number(value: float) -> str:
    """Write three significant digits, without an exponent."""
    if value >= 99.95:
        return f"{value:,.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:,.2f}"


def format_percent(part: float) -> str:
    return f"{part:.0%}" if part >= 0.01 else "under 1%"


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    power = 0
    while value >= step and power < len(units) - 1:
        value /= step
        power += 1
    return f"{format_number(value) if power else round(value)} {units[power]}"
