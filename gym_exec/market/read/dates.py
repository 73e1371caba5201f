"""One date, or one time of day, in the ways that people write them."""

import datetime
import functools
import math
import re
import unicodedata
import zoneinfo
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.report import ReadReport

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US

_DATES_COMPARED = 12
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b\.?,?|(星期|周)[一二三四五六日天]")
_YEAR_FIRST = re.compile(r"(\d{4})(?:(\d\d)(\d\d)|[-/._年] ?(\d\d?)[-/._月] ?(\d\d?)[日.]?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/._]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_NAMED_MONTH = tuple(
    re.compile(r"[-/., ]*".join(parts))
    for day, month in [(r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})")]
    for parts in [
        (day, month, r"(?P<year>\d{4}|\d\d)"),
        (month, day, r"\b(?P<year>\d{4}|\d\d)"),
        (r"(?P<year>\d{4})", month, day),
    ]
)
_CLOCK = re.compile(
    r"(?:0 days )?(?P<before>上午|下午)? ?"
    r"(?:(?P<h>\d\d?)[:时h](?P<m>\d\d)分?(?::?(?P<s>\d\d)(?:[.,:](?P<part>\d+))?秒?)?"
    r"|(?P<ch>\d\d?)(?P<cm>\d\d)|(?P<dh>\d\d?)(?P<dm>\d\d)(?P<ds>\d\d)(?:\.?(?P<dpart>\d{3,9}))?)"
    r" ?(?P<after>[ap]\.?m\.?)? ?(?P<zone>[a-z+−-].*)?",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+−])(\d\d?):?([0-5]\d)?(?: ?[\[(].*[\])]| [A-Z]+)?")
# CST, IST and BST are left out: each is used by several places.
_ZONES: dict[str, int | str] = {"ET": "America/New_York", "CT": "America/Chicago"} | {
    name: hours * 3600
    for names, hours in {
        "Z UTC GMT": 0, "EST CDT": -5, "EDT": -4, "PDT": -7, "CET": 1, "CEST": 2, "MSK": 3, "HKT SGT": 8, "JST KST": 9
    }.items()
    for name in names.split()
}  # fmt: skip


class UnclearError(Exception):
    """A cell can be read in two ways. Whoever catches this knows the file and the line."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Clock(NamedTuple):
    us: int
    """Microseconds after midnight."""
    zone: int | str | None = None
    """An offset from UTC in seconds, or a zone's name."""


class DayOrder:
    """Whether the day or the month comes first, settled once for a whole source."""

    def __init__(self, hints: ReadHints, report: ReadReport, look_ahead: Callable[[], Iterable[str]]) -> None:
        self._hint = self._dayfirst = hints.dayfirst
        self._report, self._look_ahead = report, look_ahead
        self._witness = ""
        self._yearfirst = False if hints.yearfirst is None and hints.dayfirst is not None else hints.yearfirst
        self._year_is_last = self._yearfirst is False  # known, and not merely assumed for want of evidence

    def observe(self, text: str) -> None:
        """Learn from a date that can be read in only one way."""
        match = None if self._hint is not None else _YEAR_LAST.fullmatch(_tidy(text))
        if not match or self._yearfirst:
            return
        dayfirst, monthfirst = (_year_last(match, dayfirst) is not None for dayfirst in (True, False))
        if dayfirst == monthfirst or self._may_be_year_first(match):
            return
        if self._dayfirst is None:
            self._dayfirst, self._witness = dayfirst, text
            self._report.note(f"Dates have the {'day' if dayfirst else 'month'} first, as {text!r} shows.")
        elif self._dayfirst != dayfirst:
            raise UnclearError(
                f"{text!r} and {self._witness!r} have the day and the month in opposite orders. Write the dates in "
                "one way, or pass dayfirst=True or dayfirst=False."
            )

    def days(self, text: str) -> int | None:
        """Days since 1970, or None if the text is not a date."""
        match = _YEAR_LAST.fullmatch(_tidy(text))
        if not match:
            return plain_days(text)
        if self._yearfirst is None and self._dayfirst is None and _year_first(match) is not None:
            self._settle_year(text)
        if self._yearfirst:
            return _year_first(match)
        readings = {_year_last(match, True), _year_last(match, False)} - {None}
        if self._dayfirst is None and (len(readings) > 1 or (readings and self._may_be_year_first(match))):
            self._settle(text, dotted=match[2] == ".")
        return next(iter(readings), None) if self._dayfirst is None else _year_last(match, self._dayfirst)

    def _may_be_year_first(self, match: re.Match[str]) -> bool:
        """21/03/15 is as likely to be 15 March 2021 as 21 March 2015."""
        is_open = not self._year_is_last and (match[2] != "." or self._yearfirst is None)
        return is_open and int(match[1]) > 12 and _year_first(match) is not None

    def _settle_year(self, text: str) -> None:
        """A table's dates lie close together. With the day taken for the year, they lie years apart."""
        texts = {text}
        for later in self._look_ahead():
            texts.add(later)
            if len(texts) > _DATES_COMPARED:
                break
        matches = [match for later in texts if (match := _YEAR_LAST.fullmatch(_tidy(later)))]
        first = _span([_year_first(match) for match in matches])
        last = min(_span([_year_last(match, dayfirst) for match in matches]) for dayfirst in (True, False))
        self._yearfirst, self._year_is_last = 10 * first < last, 10 * last < first
        if self._yearfirst:
            self._report.note(f"Dates such as {text!r} were read year first. If not, pass yearfirst=False.")

    def _settle(self, text: str, *, dotted: bool) -> None:
        if dotted:
            self._dayfirst, self._witness = True, text
            self._report.note(f"Dates with dots, such as {text!r}, were read day first. If not, pass dayfirst=False.")
            return
        for later in self._look_ahead():
            self.observe(later)
            if self._dayfirst is not None:
                return
        match = _YEAR_LAST.fullmatch(_tidy(text))
        other_hint = " (or yearfirst=True, if the year does)" * bool(
            match and _year_first(match) and not self._year_is_last
        )
        raise UnclearError(
            f"the date {text!r} is ambiguous, and no other date shows whether the day or the month comes first. "
            f"Pass dayfirst=True or dayfirst=False{other_hint}, or write dates as 2024-01-31."
        )


@functools.lru_cache(maxsize=1 << 15)
def plain_days(text: str) -> int | None:
    """Days since 1970 of a date that has its year first or its month in words."""
    text = _tidy(text)
    if match := _YEAR_FIRST.fullmatch(text):
        return _days(*(int(part) for part in match.groups() if part))
    for pattern in _NAMED_MONTH:
        if match := pattern.fullmatch(text):
            month = next((n for n, name in enumerate(_MONTHS, 1) if name.startswith(match["month"])), 0)
            return _days(_year(match["year"]), month, int(match["day"]))
    return None


def looks_like_day(text: str) -> bool:
    """Whether a cell is a date, or starts with one."""
    day = re.sub(r"[T\s,-]*\d\d?[:时]\d\d.*|(?<=^\d{8})[T _-]?\d{4,9}Z?$", "", text.strip())
    return plain_days(day) is not None or _YEAR_LAST.fullmatch(_tidy(day)) is not None


@functools.lru_cache(maxsize=1 << 17)
def parse_clock(text: str, *, zone_is_given: bool = False) -> Clock | None:
    """A time of day, with its offset or zone if it has one."""
    match = _CLOCK.fullmatch(unicodedata.normalize("NFKC", text).strip())
    if not match:
        return None
    hour, minute = int(match["h"] or match["ch"] or match["dh"]), int(match["m"] or match["cm"] or match["dm"])
    second, part = int(match["s"] or match["ds"] or 0), match["part"] or match["dpart"] or ""
    if half := (match["before"] or match["after"] or "").lower():
        if hour > 12:
            return None
        hour = hour % 12 + 12 * half.startswith(("p", "下"))
    us = (hour * 3600 + minute * 60 + second) * SECOND_US + int(part[:6].ljust(6, "0"))
    if minute > 59 or second > 59 or us > DAY_US:
        return None
    zone = _zone(match["zone"]) if match["zone"] else None
    if match["zone"] and zone is None:
        if not re.fullmatch("[A-Z]{2,4}T", match["zone"]):
            return None
        if not zone_is_given:
            raise UnclearError(f'{match["zone"]!r} does not name one time zone. Pass timezone="Area/City".')
    return Clock(us, zone)


def _zone(text: str) -> int | str | None:
    if offset := _OFFSET.fullmatch(text):
        seconds = int(offset[2]) * 3600 + int(offset[3] or 0) * 60
        return None if seconds > 14 * 3600 else seconds if offset[1] == "+" else -seconds
    try:
        return zoneinfo.ZoneInfo(text).key if "/" in text else _ZONES.get(text.upper())
    except (KeyError, ValueError, OSError):
        return None


def _tidy(text: str) -> str:
    return _WEEKDAY.sub("", unicodedata.normalize("NFKC", text).lower()).strip(" \t,'()")


def _year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) == 4 else year + (2000 if year < 69 else 1900)


def _days(year: int, month: int, day: int) -> int | None:
    try:
        return datetime.date(year, month, day).toordinal() - _EPOCH
    except ValueError:
        return None


def _year_last(match: re.Match[str], dayfirst: bool) -> int | None:
    day, month = (match[1], match[3]) if dayfirst else (match[3], match[1])
    return _days(_year(match[4]), int(month), int(day))


def _year_first(match: re.Match[str]) -> int | None:
    return _days(_year(match[1]), int(match[3]), int(match[4])) if len(match[1]) == len(match[4]) == 2 else None


def _span(days: list[int | None]) -> float:
    known = [day for day in days if day is not None]
    return max(known) - min(known) if len(known) == len(days) else math.inf
