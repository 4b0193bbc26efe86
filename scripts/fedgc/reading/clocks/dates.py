"""Reading what stands around the time of day: the date, AM or PM, and the zone."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

ORDERS = ("day_first", "month_first", "year_first")
_EPOCH = date(1970, 1, 1)
# It stands in where dates have no year, and has room for any day.
_LEAP_YEAR = "2000"
LEAP_DAY = (date(int(_LEAP_YEAR), 2, 29) - _EPOCH).days
# The starts of the months' names in English, German, French, Spanish, Italian and Dutch.
_MONTHS = (
    "jan|jän|ene|gen feb|fév|fev mar|mär|mrz|mrt|maa apr|avr|abr may|mai|mag|mei jun|juin|giu "
    "jul|juil|lug aug|aoû|ago sep|set oct|okt|ott nov dec|dez|déc|dic"
)
_FILLERS = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(at|uhr|de)\b"
)
_HALF_DAY = re.compile(r"\b([ap])\.? ?m\b\.?")
_OFFSET = re.compile(
    r"^\s*(?:utc|gmt)?\s*([-+])(\d\d?):?(\d\d)?\b(?:\s*(?:[\[(].*[\])]|[a-z]{3,4}$))?"
)
_ZONE_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1},
    **{"mesz": 2, "eet": 2, "eest": 3, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_ZONE = re.compile(rf"\b({'|'.join(_ZONE_HOURS)})\b")


@dataclass(frozen=True)
class Day:
    """`numbers` holds the days since 1970 under each order that is valid; none without a date."""

    numbers: dict[str, int]
    half: str | None
    offset_minutes: int | None
    likely_order: str = "day_first"
    is_conventional: bool = False
    has_year: bool = True

    @property
    def traits(self) -> tuple[bool, bool, bool]:
        return bool(self.numbers), self.has_year, self.offset_minutes is None


def read_day(before: str, after: str) -> Day | None:
    """What the text before and after a time of day says, or None if it makes no sense."""
    after = after.casefold()
    half = _HALF_DAY.search(after)
    after, offset = _without_zone(_HALF_DAY.sub("", after))
    text = _FILLERS.sub(" ", f"{before.casefold()} {after}").strip(" ,'")
    if not text:
        return Day({}, half and half[1], offset)
    parts = re.findall(r"\d+|[^\W\d_]+", text)
    is_ordinal = len(parts) == 1 and len(parts[0]) <= 3
    has_year = not is_ordinal and (len(parts) != 2 or len(parts[0]) == 4)
    parts = parts if has_year else [_LEAP_YEAR, *parts] if is_ordinal else [*parts, _LEAP_YEAR]
    numbers = {}
    for order, (year, month, day) in _fields(parts).items():
        with suppress(ValueError, OverflowError):
            full_year = int(year) + (0 if len(year) > 2 else 2000 if int(year) < 70 else 1900)
            numbers[order] = (date(full_year, int(month), int(day)) - _EPOCH).days
    if not numbers:
        return None
    # No country writes the month first with dots, and slashes with AM and PM are mostly American.
    likely = "month_first" if half and "/" in text else "day_first"
    return Day(numbers, half and half[1], offset, likely, "." in text, has_year)


def _without_zone(text: str) -> tuple[str, int | None]:
    if found := _OFFSET.search(text):
        minutes = 60 * int(found[2]) + int(found[3] or 0)
        return text[found.end() :], -minutes if found[1] == "-" else minutes
    if found := _ZONE.search(text):
        return _ZONE.sub("", text), 60 * _ZONE_HOURS[found[1]]
    return text, None


def _fields(parts: list[str]) -> dict[str, tuple[str, str, str]]:
    """Year, month and day under each order."""
    if len(parts) == 1 and len(parts[0]) == 8:
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) == 2 and re.fullmatch(r"(19|20)\d\d \d{1,3}", " ".join(parts)):
        ordinal = date(int(parts[0]), 1, 1) + timedelta(days=int(parts[1]) - 1)
        parts = ordinal.isoformat().split("-")
    if len(parts) != 3:
        return {}
    digits = [part for part in parts if part.isdecimal()]
    if len(digits) == 2:
        (name,) = set(parts) - set(digits)
        months = [n for n, starts in enumerate(_MONTHS.split(), 1) if re.match(starts, name)]
        day, year = digits if len(digits[0]) <= 2 else reversed(digits)
        return dict.fromkeys(ORDERS, (year, str(months[0]), day)) if months else {}
    first, second, third = parts
    if len(first) == 4:
        return dict.fromkeys(ORDERS, (first, second, third))
    if len(third) not in (2, 4):
        return {}
    orders = [(third, second, first), (third, first, second), (first, second, third)]
    return dict(zip(ORDERS, orders, strict=True))
