"""One date, or one time of day, in the ways that people write them."""

import contextlib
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

# Dates are matched against these formats once ``_dashed`` has tidied them. A month in words is then "m" and its number.
_PLAIN_FORMATS = ("%Y-%m-%d", "%d-m%m-%Y", "%d-m%m-%y", "m%m-%d-%Y", "m%m-%d-%y", "%Y-m%m-%d")
_DAY_FIRST_FORMATS = ("%d-%m-%Y", "%d-%m-%y")
_MONTH_FIRST_FORMATS = ("%m-%d-%Y", "%m-%d-%y")
_YEAR_FIRST_FORMATS = ("%y-%m-%d",)

_EPOCH = datetime.date(1970, 1, 1).toordinal()
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b\.?,?|(星期|周)[一二三四五六日天]")
_DAY_SUFFIX = re.compile(r"(?<=\d)(st|nd|rd|th|日|\.$)")
_SHORT_DATE = re.compile(r"\d\d?([-/._]) ?\d\d?\1 ?(\d{4}|\d\d)")
_CLOCK_AFTER_DAY = re.compile(r"[T\s,-]*\d\d?[:时]\d\d.*|(?<=^\d{8})[T _-]?\d{4,9}Z?$")
_DATES_COMPARED = 12
_FAR_WIDER = 10  # a reading is ruled out if it spreads the dates over this many times the days that another does

_CLOCKS = [
    re.compile(
        rf"(?:0 days )?(?P<before>上午|下午)? ?{digits} ?(?P<after>[ap]\.?m\.?)? ?(?P<zone>[a-z+−-].*)?", re.IGNORECASE
    )
    for digits in (
        r"(?P<hour>\d\d?)[:时h](?P<minute>\d\d)分?(?::?(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?秒?)?",  # 9:30:01.5
        r"(?P<hour>\d\d?)(?P<minute>\d\d)",  # 930
        r"(?P<hour>\d\d?)(?P<minute>\d\d)(?P<second>\d\d)(?:\.?(?P<fraction>\d{3,9}))?",  # 093001500
    )
]
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+−])(\d\d?):?([0-5]\d)?(?: ?[\[(].*[\])]| [A-Z]+)?")
_MAX_OFFSET_S = 14 * 3600
# CST, IST and BST are left out: each is used by several places.
_ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "CDT": -5, "EDT": -4, "PDT": -7,
    "CET": 1, "CEST": 2, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9,
}  # fmt: skip
_ZONE_NAMES = {"ET": "America/New_York", "CT": "America/Chicago"}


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


class _ShortDate(NamedTuple):
    """A date such as 01/02/03. Each reading is in days since 1970, or None if there is no such day."""

    day_first: int | None
    month_first: int | None
    year_first: int | None
    has_dots: bool
    starts_past_12: bool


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
        if self._hint is not None or self._yearfirst:
            return
        date = _short_date(text)
        if date is None or self._may_be_year_first(date):
            return
        dayfirst, monthfirst = date.day_first is not None, date.month_first is not None
        if dayfirst == monthfirst:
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
        date = _short_date(text)
        if date is None:
            return plain_days(text)
        if self._yearfirst is None and self._dayfirst is None and date.year_first is not None:
            self._settle_year(text)
        if self._yearfirst:
            return date.year_first
        if self._dayfirst is None:
            readings = {date.day_first, date.month_first} - {None}
            if not readings:
                return None
            if len(readings) == 1 and not self._may_be_year_first(date):
                return readings.pop()
            self._settle_day(text, date)
        return date.day_first if self._dayfirst else date.month_first

    def _may_be_year_first(self, date: _ShortDate) -> bool:
        """21/03/15 is as likely to be 15 March 2021 as 21 March 2015."""
        is_ruled_out = self._year_is_last or (date.has_dots and self._yearfirst is not None)
        return not is_ruled_out and date.year_first is not None and date.starts_past_12

    def _settle_year(self, text: str) -> None:
        """A table's dates lie close together. With the day taken for the year, they lie years apart."""
        texts = {text}
        for later in self._look_ahead():
            texts.add(later)
            if len(texts) > _DATES_COMPARED:
                break
        dates = [date for date in map(_short_date, texts) if date]
        year_first = _span([date.year_first for date in dates])
        year_last = min(_span([date.day_first for date in dates]), _span([date.month_first for date in dates]))
        self._yearfirst = year_last > _FAR_WIDER * year_first
        self._year_is_last = year_first > _FAR_WIDER * year_last
        if self._yearfirst:
            self._report.note(f"Dates such as {text!r} were read year first. If not, pass yearfirst=False.")

    def _settle_day(self, text: str, date: _ShortDate) -> None:
        if date.has_dots:
            self._dayfirst, self._witness = True, text
            self._report.note(f"Dates with dots, such as {text!r}, were read day first. If not, pass dayfirst=False.")
            return
        for later in self._look_ahead():
            self.observe(later)
            if self._dayfirst is not None:
                return
        hints = "dayfirst=True or dayfirst=False"
        if date.year_first is not None and not self._year_is_last:
            hints += " (or yearfirst=True, if the year does)"
        raise UnclearError(
            f"the date {text!r} is ambiguous, and no other date shows whether the day or the month comes first. "
            f"Pass {hints}, or write dates as 2024-01-31."
        )


@functools.lru_cache(maxsize=1 << 15)
def plain_days(text: str) -> int | None:
    """Days since 1970 of a date that has its year first or its month in words."""
    return _days(_dashed(_tidy(text)), _PLAIN_FORMATS)


def looks_like_day(text: str) -> bool:
    """Whether a cell is a date, or starts with one."""
    day = _CLOCK_AFTER_DAY.sub("", text.strip())
    return _short_date(day) is not None or plain_days(day) is not None


@functools.lru_cache(maxsize=1 << 15)
def _short_date(text: str) -> _ShortDate | None:
    text = _tidy(text)
    if not _SHORT_DATE.fullmatch(text):
        return None
    dashed = _dashed(text)
    return _ShortDate(
        day_first=_days(dashed, _DAY_FIRST_FORMATS),
        month_first=_days(dashed, _MONTH_FIRST_FORMATS),
        year_first=_days(dashed, _YEAR_FIRST_FORMATS),
        has_dots="." in text,
        starts_past_12=int(dashed.partition("-")[0]) > 12,
    )


def _tidy(text: str) -> str:
    return _WEEKDAY.sub("", unicodedata.normalize("NFKC", text).lower()).strip(" \t,'()")


def _dashed(text: str) -> str:
    """20240116 and 2024年1月16日 are 2024-01-16 and 2024-1-16, and "16th sept. 2024" is 16-m9-2024."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    text = re.sub(r"[a-z]{3,}", _numbered_month, _DAY_SUFFIX.sub("", text))
    return re.sub(r"[-/._, 年月]+", "-", text.strip())


def _numbered_month(word: re.Match[str]) -> str:
    """strptime's own names of months follow the computer's language."""
    return next((f" m{number} " for number, name in enumerate(_MONTHS, 1) if name.startswith(word[0])), word[0])


def _days(dashed: str, formats: Iterable[str]) -> int | None:
    if dashed.count("-") != 2:  # most cells that are no date end here, much sooner than in strptime
        return None
    for date_format in formats:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(dashed, date_format).toordinal() - _EPOCH
    return None


def _span(days: list[int | None]) -> float:
    known = [day for day in days if day is not None]
    return max(known) - min(known) if len(known) == len(days) else math.inf


@functools.lru_cache(maxsize=1 << 17)
def parse_clock(text: str, *, zone_is_given: bool = False) -> Clock | None:
    """A time of day, with its offset or zone if it has one."""
    text = unicodedata.normalize("NFKC", text).strip()
    for pattern in _CLOCKS:
        if match := pattern.fullmatch(text):
            return _clock(match.groupdict(""), zone_is_given)
    return None


def _clock(parts: dict[str, str], zone_is_given: bool) -> Clock | None:
    hour, minute, second = int(parts["hour"]), int(parts["minute"]), int(parts.get("second") or 0)
    half_of_day = (parts["before"] or parts["after"]).lower()
    if half_of_day:
        if hour > 12:
            return None
        hour %= 12
        if half_of_day.startswith(("p", "下")):
            hour += 12
    fraction_us = int(parts.get("fraction", "")[:6].ljust(6, "0"))
    us = (hour * 3600 + minute * 60 + second) * SECOND_US + fraction_us
    if minute > 59 or second > 59 or us > DAY_US:
        return None
    if not parts["zone"]:
        return Clock(us)
    if (zone := _zone(parts["zone"])) is not None:
        return Clock(us, zone)
    if not re.fullmatch("[A-Z]{2,4}T", parts["zone"]):
        return None
    if not zone_is_given:
        raise UnclearError(f'{parts["zone"]!r} does not name one time zone. Pass timezone="Area/City".')
    return Clock(us)


def _zone(text: str) -> int | str | None:
    if offset := _OFFSET.fullmatch(text):
        seconds = int(offset[2]) * 3600 + int(offset[3] or 0) * 60
        if seconds > _MAX_OFFSET_S:
            return None
        return seconds if offset[1] == "+" else -seconds
    if text.upper() in _ZONE_HOURS:
        return _ZONE_HOURS[text.upper()] * 3600
    try:
        return zoneinfo.ZoneInfo(text).key if "/" in text else _ZONE_NAMES.get(text.upper())
    except (KeyError, ValueError, OSError):
        return None
