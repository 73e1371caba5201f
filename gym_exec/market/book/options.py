"""The arguments that say how to read an order book, and the exchange's clock that follows from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gym_exec._arguments import whole_number
from gym_exec._arrays import Ints
from gym_exec.errors import ArgumentError
from gym_exec.market.book.book import MINUTE_US
from gym_exec.market.hours import Schedule, calendar_schedule, exchange_zone, parse_hours
from gym_exec.market.loading import DataOptions
from gym_exec.market.read.dates import DAY_US, SECOND_US
from gym_exec.market.read.stamps import Stamps

DEFAULT_LEVELS = 10


@dataclass(frozen=True)
class BookOptions(DataOptions):
    reader_name = "The reader of order books"
    hints_built_in = ("timezone", "price_scale", "volume_unit")
    hints_unknown = ("bar_label", "extra_columns")

    levels: int = DEFAULT_LEVELS

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("levels", self.levels, least=1)
        if self.hours is not None:
            parse_hours(self.hours)
        if self.hints.bar_seconds is not None:
            raise ArgumentError("bar_seconds makes trades into bars, and has no use in an order book. Leave it out.")

    def schedule(self, dates: list[int]) -> Schedule | None:
        """The hours that were asked for. ``hours`` sets a normal day's, and ``calendar`` knows each date's."""
        if self.calendar is None:
            return None if self.hours is None else parse_hours(self.hours)
        return calendar_schedule(self.calendar, dates, self.hours)


class ExchangeClock:
    """Moves stamps to the exchange's zone, and finds their trading dates."""

    def __init__(self, options: BookOptions, date: int = 0) -> None:
        self._options, self._date = options, date  # any date of the data, on which to ask the calendar
        self.exchange_zone = exchange_zone(options.calendar) if options.calendar else None
        self.zones: set[str | None] = set()
        """Those of the stamps that were placed. There should be only one."""

    @cached_property
    def day_begins_us(self) -> int:
        """Counted from the trading date's midnight: negative if its session opens on the evening before."""
        schedule = self._options.schedule([self._date])
        if schedule is None or schedule.sessions[0][0] >= 0:
            return 0
        opens, closes = schedule.sessions[0][0] * SECOND_US, schedule.sessions[-1][1] * SECOND_US
        break_minutes = (DAY_US - (closes - opens)) // MINUTE_US
        return opens - break_minutes // 2 * MINUTE_US

    def place(self, stamps: Stamps, written_zone: str | None) -> tuple[Ints, Ints]:
        """The stamps on the exchange's clock, and their trading dates."""
        zone = self.exchange_zone or written_zone
        times = np.where(stamps.bad, 0, stamps.exchange_us(written_zone, self.exchange_zone))
        if stamps.bad.all():
            return times, times
        self.zones.add(zone or (stamps.zone if stamps.offset_s is None else None))
        self._date = int(times.max() // DAY_US)
        return times, (times - self.day_begins_us) // DAY_US
