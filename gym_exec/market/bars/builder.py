"""From tidy rows to a market."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from gym_exec._arrays import Floats, Ints
from gym_exec.errors import DataError, ReadError, counted
from gym_exec.market.bars.assemble import Assembler, ColumnSink, closing_auctions, place_rows, spread_on_grid
from gym_exec.market.bars.fit_hours import ALL_DAY, fit_hours
from gym_exec.market.bars.history import AnnouncedSplits
from gym_exec.market.bars.market import Auction, Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.quality import QualityPass
from gym_exec.market.bars.rows import BarFacts, BarRows
from gym_exec.market.bars.source import BarSource
from gym_exec.market.bars.survey import (
    Survey,
    ZoneFit,
    day_moves_by_an_hour,
    explain_moving_day,
    refuse_wrong_zone,
    volume_moves_with_the_clocks,
)
from gym_exec.market.bars.trading_days import fit_nights
from gym_exec.market.bars.units import undo_running_total
from gym_exec.market.hours import DAY_SECONDS, Hours, Schedule, calendar_schedule, date_text, exchange_zone, parse_hours
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.report import first_few, tally_notes

Groups = Callable[[str], Iterable[BarRows]]  # takes the name of the pass, for a progress bar
_Instrument = tuple[str, Ints, dict[str, Floats]]  # its name, its stamps and its columns

_STRAY_GAP_DAYS = 3653
_STRAY_SHARE = 0.05  # of the rows of the largest era
_STRAYS = "rows dropped for a date over ten years from the others"
_OFF_GRID = "rows between the grid's stamps, joined to the bar they fall in"
_SMALL_GRID = 50_000_000  # cells
_MAX_CELLS_PER_ROW = 200
_OTHER_HOURS_SHARE = 0.1  # of an instrument's volume, and of its busy bars
_OTHER_HOURS_SECONDS, _OTHER_HOURS_BARS = 1800, 3  # at least, for trading to go on outside the hours
_LIVELY_SHARE = 0.7  # of those bars, on all days, with at least half the usual volume
_LARGE_SHARE = 0.2  # of volume; US stocks trade up to 14% of theirs outside the hours


class MarketBuilder:
    """Surveys the rows once to fit a grid, then goes over them again to check their values and fill it."""

    _survey: Survey
    _facts: BarFacts

    def __init__(self, source: BarSource, options: MarketOptions) -> None:
        self._source, self._options, self._name = source, options, source.name
        self._exchange_zone = exchange_zone(options.calendar) if options.calendar else None
        self._found_zone: str | None = None  # of stamps that turn out to ignore daylight saving
        self._zone: str | None = None  # of the market's clock, where known
        self._quality = QualityPass(repairs=options.repair)
        self._dropped: Counter[str] = Counter()
        self._n_placed = self._n_off_grid = 0
        self._volumes: dict[str, tuple[float, float]] = {}  # by instrument: all of it, and what lies within the hours
        self._with_other_hours: list[str] = []
        self._warnings: list[str] = []

    def build(self, groups: Groups, sink: ColumnSink) -> Market:
        """``groups`` gives what ``source.tidy`` does, every instrument whole within one group, once for each pass."""
        self._look_at(groups)
        # Taken now, since later passes meet the same rows and count them again.
        report = self._source.report
        reader_notes, reader_warnings = report.notes, self._source.warnings
        drop_notes = [f"{counted(count, 'row')} dropped: {reason}" for reason, count in report.dropped.items()]

        dates = self._plausible_dates()
        hours = self._fit_hours(dates, groups)
        splits = AnnouncedSplits(self._options)
        assembler = Assembler(
            sink, len(hours.bar_starts), hours.bar_seconds, detects_splits=self._options.detects_splits
        )
        auction = self._fill_grid(self._instruments(groups, dates), hours, splits, assembler)
        self._check_placement(hours)
        days = assembler.finish()

        drop_notes += tally_notes(self._dropped)
        if report.bad or self._dropped[_STRAYS]:
            self._warnings.append(f"{self._name}: " + "; ".join(drop_notes))
        notes = [*reader_notes, *drop_notes, *tally_notes(Counter({_OFF_GRID: self._n_off_grid}))]
        if unknown := sorted(splits.by_instrument.keys() - assembler.instruments):
            notes.append(
                f"stock_splits names {counted(len(unknown), 'instrument')} without bars: {', '.join(unknown[:5])}"
            )
        return Market(
            tuple(assembler.instruments),
            hours.bar_starts,
            hours.bar_seconds,
            days,
            sink.columns(),
            self._describe(hours),
            (*notes, *assembler.notes),
            timezone=self._zone,
            fitted_hours=replace(hours, schedule=Schedule(hours.schedule.sessions)),
            auction=auction,
            warnings=(*reader_warnings, *self._warnings, *self._quality.report.warnings),
        )

    def _look_at(self, groups: Groups) -> None:
        self._survey = Survey()
        for rows in filter(len, groups("finding the hours")):
            self._facts = rows.facts
            stamps, volume = self._local_seconds(rows), _volume(rows)
            if self._options.repair:  # a running total would make every morning look quiet
                for part in rows.by_instrument().values():
                    if (own := undo_running_total(stamps[part], volume[part])) is not None:
                        volume[part] = own
            self._survey.add(rows, stamps, volume)

    @property
    def _written_zone(self) -> str | None:
        """The zone of stamps that name none. For the others, only the user can name the exchange's."""
        if self._options.hints.timezone or self._facts.own_zone:
            return self._options.hints.timezone
        return self._found_zone or self._facts.implied_zone

    def _local_seconds(self, rows: BarRows) -> Ints:
        """Stamps as the exchange's wall clock shows them."""
        stamps = rows.stamps
        if self._exchange_zone or self._written_zone:
            self._zone = self._exchange_zone or self._written_zone
        elif stamps.offset_s is None:  # offsets give a clock, but name no zone
            self._zone = stamps.zone
        return stamps.exchange_us(self._written_zone, self._exchange_zone) // SECOND_US

    def _plausible_dates(self) -> list[int]:
        """The dates of the rows, less a few that lie ten years or more from all the others."""
        counts, places = self._survey.rows_by_date, self._survey.places
        if not counts:
            raise self._source.no_bars_error()
        dates = np.array(sorted(counts))
        eras = np.split(dates, np.flatnonzero(np.diff(dates) > _STRAY_GAP_DAYS) + 1)
        sizes = [sum(counts[date] for date in era.tolist()) for era in eras]
        small_eras = [era for era, size in zip(eras, sizes, strict=True) if size < _STRAY_SHARE * max(sizes)]
        strays = {date for era in small_eras for date in era}
        if strays and self._options.hints.on_bad_rows != "drop":
            stray = min(strays, key=lambda date: date not in places)
            where = self._source.where(*places[stray]) if stray in places else self._name
            raise ReadError(
                f"{where}: the date {date_text(stray)} is over ten years away from the other rows. Correct it, or pass "
                "on_bad_rows='drop'."
            )
        self._dropped[_STRAYS] = sum(counts[date] for date in strays)
        return [date for date in dates.tolist() if date not in strays]

    def _fit_hours(self, dates: list[int], groups: Groups) -> Hours:
        options = self._options
        # Daily bars are refused before anything else is held against them.
        bar = self._facts.trade_seconds or self._survey.bar_seconds(self._name)
        if not self._survey.has_volume:
            raise ReadError(
                f"{self._name} has no volume. Fills and impact depend on each bar's traded volume, so quotes and "
                "index levels cannot be used. If the column has an unusual name, pass columns={'volume': NAME}."
            )
        schedule = None if options.hours is None else parse_hours(options.hours)
        if options.calendar:
            schedule = calendar_schedule(options.calendar, dates, options.hours)
        if schedule is not None:
            self._found_zone = self._check_zone(schedule, bar)
        if self._found_zone:
            self._look_at(groups)
        hours = fit_hours(self._survey, schedule, bar, self._facts.bar_label)
        if not options.calendar:
            self._look_for_clock_changes(hours)
        hours, about_nights = fit_nights(hours, self._survey, options.night_dates)
        self._warnings += filter(None, (hours.schedule.warning, about_nights))
        cells = self._survey.day_spans.total() * len(hours.bar_starts)
        if cells > max(_SMALL_GRID, _MAX_CELLS_PER_ROW * self._survey.rows_by_date.total()):
            raise DataError(
                f"{self._name}: bars of {hours.bar_seconds} s would need a grid of {cells:,} cells, over "
                f"{_MAX_CELLS_PER_ROW} for each row. Resample the rows to longer bars."
            )
        return hours

    def _check_zone(self, schedule: Schedule, bar: int) -> str | None:
        """Refuses stamps that are far from the given hours. Gives the zone of any that only ignore daylight saving."""
        read_as = zone = None
        if self._exchange_zone and not self._facts.own_zone:
            read_as = self._written_zone or self._exchange_zone
            zone = ZoneFit(self._survey, schedule.sessions, bar, read_as).without_daylight_saving()
        if zone is None:
            refuse_wrong_zone(self._survey, schedule.sessions, bar, self._name, read_as)
            return None
        problem = f"{self._name}: the stamps ignore daylight saving, so in one season they are an hour off"
        if self._options.hints.timezone:
            raise ReadError(f"{problem}. Pass timezone={zone!r}.")
        self._warnings.append(f"{problem}. They were read with timezone={zone!r}; pass that to confirm it.")
        return zone

    def _look_for_clock_changes(self, hours: Hours) -> None:
        """Hours cannot be inferred for a day that clearly moves. If they are given, or it is less clear, we warn."""
        survey, is_short = self._survey, hours.bar_starts[-1] - hours.bar_starts[0] < ALL_DAY
        is_clear = day_moves_by_an_hour(survey, by_volume=self._zone == "UTC" and is_short)
        if is_clear or (is_short and volume_moves_with_the_clocks(survey)):
            has_zone = self._facts.own_zone is not None
            problem = f"{self._name}: {explain_moving_day(survey, hours.bar_seconds, has_zone=has_zone)}"
            if is_clear and self._options.hours is None:
                raise ReadError(problem)
            self._warnings.append(problem)

    def _instruments(self, groups: Groups, dates: list[int]) -> Iterator[_Instrument]:
        """Each with all the columns that any has, and without its strays."""
        near = [date + shift for date in dates for shift in (-1, 0, 1)]  # the zone may have changed since
        for rows in filter(len, groups("writing")):
            if self._dropped[_STRAYS]:
                rows = rows.take(np.isin(self._local_seconds(rows) // DAY_SECONDS, near))
            stamps, unknown = self._local_seconds(rows), np.broadcast_to(np.nan, len(rows))
            values = {name: rows.columns.get(name, unknown) for name in self._survey.column_names}
            values["volume"] = _volume(rows)
            for instrument, part in rows.by_instrument().items():
                yield instrument, stamps[part], {name: column[part] for name, column in values.items()}

    def _fill_grid(
        self, instruments: Iterable[_Instrument], hours: Hours, splits: AnnouncedSplits, assembler: Assembler
    ) -> Auction | None:
        """Checks each instrument's rows and lays them on the grid. Returns the closing auction, if it shows apart."""
        n_bars, auctions = len(hours.bar_starts), []
        for instrument, stamps, values in instruments:
            values["volume"] = volume = self._quality.own_volume(instrument, stamps, values["volume"])
            days, kept, cells, is_auction, n_off_grid = place_rows(stamps, hours, self._dropped)
            values = {name: column[kept] for name, column in values.items()}
            self._n_placed += len(kept)
            self._n_off_grid += n_off_grid
            self._volumes[instrument] = volume.sum(), values["volume"].sum()
            if _trades_at_other_hours(stamps, volume, kept, hours.bar_seconds):
                self._with_other_hours.append(instrument)
            if not len(days):
                continue
            self._quality.check_prices(instrument, stamps[kept], cells // n_bars, values)
            if hours.has_closing_auction:
                auctions.append(closing_auctions(days, cells, values, is_auction, n_bars))
            ratios = splits.ratios(instrument, days["date"])
            columns = spread_on_grid(days, cells, values, n_bars, ratios)
            self._quality.check_days(instrument, days, columns["close"], columns["volume"])
            assembler.add(instrument, days, columns, ratios)
        return Auction(*np.hstack(auctions)) if auctions else None

    def _check_placement(self, hours: Hours) -> None:
        if not self._n_placed:
            raise ReadError(
                f"{self._name}: no row falls on a trading day within the hours {hours}. Check calendar=, hours= and "
                "timezone=."
            )
        if self._n_off_grid > self._n_placed / 2:
            raise DataError(
                f"{self._name}: most stamps fall between the bars of a {hours.bar_seconds} s grid. Resample the rows "
                "to bars of one length."
            )
        written, kept = np.array(list(self._volumes.values())).T
        much_lost = [name for name, (whole, part) in self._volumes.items() if part < (1 - _LARGE_SHARE) * whole]
        others = self._with_other_hours if len(self._with_other_hours) < len(self._volumes) else []
        if others and not (self._options.calendar or self._options.hours):
            raise ReadError(
                f"{self._name}: the hours of most instruments are {hours}, but much of the regular trading of "
                f"{first_few(others)} lies outside them. All instruments share one grid, so load each exchange on its "
                "own, or pass the hours= to keep."
            )
        if kept.sum() < (1 - _LARGE_SHARE) * written.sum():
            self._warn_of_lost_volume(f"{1 - kept.sum() / written.sum():.0%} of the volume", hours)
        elif much_lost or others:
            self._warn_of_lost_volume(f"much of the volume of {first_few(sorted({*much_lost, *others}))}", hours)

    def _warn_of_lost_volume(self, what: str, hours: Hours) -> None:
        advice = "If it should be traded, check hours=, calendar= and timezone=."
        own = str(fit_hours(self._survey, None, hours.bar_seconds, self._facts.bar_label))
        if own != str(hours):
            advice += f" The rows themselves suggest hours={own.replace(' ', '')!r}."
        self._warnings.append(
            f"{self._name}: {what} lies outside the hours {hours} or on days when the exchange is shut, and was "
            f"dropped. {advice}"
        )

    def _describe(self, hours: Hours) -> dict[str, str]:
        options = self._options
        edges = " and ".join(sorted({"closing" if column else "opening" for column in hours.auctions.values()}))
        description = {
            **self._source.describe(),
            "time zone": self._zone or "not named; the stamps' own clock is taken as the exchange's",
            "calendar": options.calendar or "none, so early closes are not foreseen",
            "hours": str(hours) if options.calendar or options.hours else f"{hours} (inferred)",
            "bars": f"{len(hours.bar_starts)} a day of {hours.bar_seconds} s, stamped at their {hours.bar_label}",
            "auctions": f"{edges}, joined to the nearest bar" if edges else "none outside the hours",
        }
        if self._facts.bar_label == "auto":
            description["bars"] += " (inferred; bar_label= sets it)"
        if hours.bar_starts[0] < 0:
            description["nights"] = f"night_dates={hours.night_dates!r}"
        return description


def _trades_at_other_hours(stamps: Ints, volume: Floats, kept: Ints, bar_seconds: int) -> bool:
    """Outside the hours there may be quiet trading, large prints and days with news.

    But on most days there are few busy bars, and no half hour goes on as those within the hours do.
    """
    if len(kept) == len(stamps):
        return False
    traded = volume[kept][volume[kept] > 0]
    usual = np.median(traded) if len(traded) else 0.0
    _, days = np.unique(stamps // DAY_SECONDS, return_inverse=True)
    is_busy, outside = (volume >= usual) & (volume > 0), np.delete(np.arange(len(stamps)), kept)
    in_all, busy_outside = np.bincount(days, is_busy), np.bincount(days[outside], is_busy[outside], days.max() + 1)
    is_much = volume[outside].sum() > _OTHER_HOURS_SHARE * volume.sum()
    if is_much and np.median(busy_outside[in_all > 0] / in_all[in_all > 0]) > _OTHER_HOURS_SHARE:
        return True
    span = max(_OTHER_HOURS_SECONDS, _OTHER_HOURS_BARS * bar_seconds)
    lively = outside[volume[outside] > usual / 2]
    slots = np.bincount(stamps[lively] % DAY_SECONDS // span, minlength=1)
    return bool(slots.max() > _LIVELY_SHARE * (days.max() + 1) * span / bar_seconds)


def _volume(rows: BarRows) -> Floats:
    """A copy, with 0 for the rows of tables that have no volume."""
    return np.where(np.isnan(rows.columns["volume"]), 0.0, rows.columns["volume"])
