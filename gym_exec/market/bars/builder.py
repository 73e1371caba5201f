"""From a source of rows to a market."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints
from gym_exec.errors import DataError, counted
from gym_exec.market.bars.assemble import Assembler, ColumnSink
from gym_exec.market.bars.calendars import calendar_schedule, exchange_zone
from gym_exec.market.bars.dense import OFF_GRID, PLACED, closing_auctions, place_rows, spread_on_grid
from gym_exec.market.bars.fit_hours import ALL_DAY, fit_hours
from gym_exec.market.bars.history import AnnouncedSplits
from gym_exec.market.bars.market import Auction, Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.quality import QualityPass
from gym_exec.market.bars.source import BarSource
from gym_exec.market.bars.survey import Survey
from gym_exec.market.bars.trading_days import Sample, fit_nights
from gym_exec.market.bars.units import undo_running_total
from gym_exec.market.bars.zones import (
    ZoneFit,
    day_moves_by_an_hour,
    explain_moving_day,
    refuse_wrong_zone,
    volume_moves_with_the_clocks,
)
from gym_exec.market.hours import DAY_SECONDS, Hours, Schedule, date_text, parse_hours
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.hints import RESERVED_NAMES
from gym_exec.market.read.report import tally_notes
from gym_exec.market.read.stamps import Stamps

Groups = Callable[[str], Iterable[pd.DataFrame]]  # takes the name of the pass, for a progress bar
_Rows = tuple[str, Ints, dict[str, Floats]]  # an instrument, its stamps and its columns

_STRAY_GAP_DAYS = 3653
_STRAYS = "rows dropped for a date over ten years from the others"
_SMALL_GRID = 50_000_000  # cells
_MAX_CELLS_PER_ROW = 200
_LARGE_SHARE = 0.2  # of volume; US stocks trade up to 14% of theirs outside the hours


class MarketBuilder:
    """Surveys the rows once to fit a grid, then goes over them again to check their values and fill it."""

    def __init__(self, source: BarSource, options: MarketOptions) -> None:
        self._source, self._options, self._name = source, options, source.name
        self._exchange_zone = exchange_zone(options.calendar) if options.calendar else None
        self._survey = Survey()
        self._sample: Sample | None = None
        self._column_names: dict[str, None] = {}
        self._places: dict[int, str] = {}  # of the earliest and latest rows, by date
        self._zone: str | None = None
        self._has_own_zone = False  # whether the stamps name their zone
        self._found_zone: str | None = None
        self._tally: Counter[str] = Counter()
        self._warnings: list[str] = []
        self._volumes: dict[str, tuple[float, float]] = {}  # by instrument: all of it, and what lies within the hours

    def build(self, groups: Groups, sink: ColumnSink) -> Market:
        """``groups`` gives what ``source.tidy`` does, every instrument whole within one frame, once for each pass."""
        self._look_at(groups("finding the hours"))
        report = self._source.report
        # Later passes meet the same rows again.
        reader_notes = [f"{counted(count, 'row')} dropped: {reason}" for reason, count in report.dropped.items()]
        reader_notes, reader_warnings = [*report.notes, *reader_notes], report.warnings
        dates = self._plausible_dates()
        hours = self._fit_hours(dates, groups)
        dates = sorted({date + shift for date in dates for shift in (-1, 0, 1)})  # the zone may have changed since
        splits, quality = AnnouncedSplits(self._options), QualityPass(repairs=self._options.repair)
        detects_splits = self._options.detects_splits
        assembler = Assembler(sink, len(hours.bar_starts), hours.bar_seconds, detects_splits=detects_splits)
        instruments = (instrument for group in groups("writing") for instrument in self._instruments(group, dates))
        auction = self._fill_grid(instruments, hours, splits, quality, assembler)
        self._check_placement(hours)
        days = assembler.finish()
        notes = [*reader_notes, *tally_notes(self._tally)]
        if report.bad or self._tally[_STRAYS]:
            self._warnings.append(f"{self._name}: " + "; ".join(note for note in notes if "dropped" in note))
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
            warnings=(*reader_warnings, *self._warnings, *quality.warnings),
        )

    def _fill_grid(
        self, instruments: Iterable[_Rows], hours: Hours, splits: AnnouncedSplits, quality: QualityPass, to: Assembler
    ) -> Auction | None:
        """Checks each instrument's rows and lays them on the grid. Returns the closing auction, if it shows apart."""
        n_bars, auctions = len(hours.bar_starts), []
        for instrument, stamps, values in instruments:
            values["volume"] = volume = quality.own_volume(instrument, stamps, values["volume"])
            days, kept, cells, is_auction = place_rows(stamps, hours, self._tally)
            values = {name: column[kept] for name, column in values.items()}
            self._volumes[instrument] = volume.sum(), values["volume"].sum()
            if not len(days):
                continue
            quality.check_prices(instrument, stamps[kept], cells // n_bars, values)
            if hours.has_closing_auction:
                auctions.append(closing_auctions(days, cells, values, is_auction, n_bars))
            ratios = splits.ratios(instrument, days["date"])
            columns = spread_on_grid(days, cells, values, n_bars, ratios)
            quality.check_days(instrument, days, columns["close"], columns["volume"])
            to.add(instrument, days, columns, ratios)
        return Auction(*np.hstack(auctions)) if auctions else None

    @property
    def _bar_label(self) -> str:
        given = self._options.hints.bar_label
        return given if given != "auto" else self._source.report.bar_label or "auto"

    @property
    def _written_zone(self) -> str | None:
        """That of stamps which name none."""
        return self._options.hints.timezone or self._found_zone or self._source.report.timezone

    def _look_at(self, groups: Iterable[pd.DataFrame]) -> None:
        self._survey, self._sample = Survey(), None
        for rows in groups:
            if rows.empty:
                continue
            stamps, volume = self._local_seconds(rows), rows["volume"].fillna(0.0).to_numpy(copy=True)
            parts = _parts(rows)
            for part in parts if self._options.repair else ():  # a running total would make every morning look quiet
                if (own := undo_running_total(stamps[part], volume[part])) is not None:
                    volume[part] = own
            self._survey.add(rows["instrument"].cat.codes.to_numpy(), stamps, volume)
            self._column_names |= {str(n): None for n in rows if n not in RESERVED_NAMES and rows[n].notna().any()}
            for row in (int(stamps.argmin()), int(stamps.argmax())):
                where = self._source.where(int(rows["file"].iloc[row]), int(rows["line"].iloc[row]))
                self._places[int(stamps[row]) // DAY_SECONDS] = where
            part = max(parts, key=lambda part: part.stop - part.start)
            if self._sample is None or part.stop - part.start > len(self._sample.stamps):
                columns = (stamps, *(rows[name].to_numpy() for name in ("close", "file", "line")))
                self._sample = Sample(*(column[part].copy() for column in columns))

    def _local_seconds(self, rows: pd.DataFrame) -> Ints:
        """Stamps as the exchange's wall clock shows them."""
        stamps = Stamps.of(rows)
        self._has_own_zone = stamps.zone is not None
        written_zone = self._options.hints.timezone if self._has_own_zone else self._written_zone
        self._zone = self._exchange_zone or written_zone or (stamps.zone if stamps.offset_s is None else self._zone)
        return stamps.exchange_us(written_zone, self._exchange_zone) // SECOND_US

    def _plausible_dates(self) -> list[int]:
        """The dates of the rows, less a few that lie ten years or more from all the others."""
        counts = self._survey.rows_by_date
        if not counts:
            raise DataError(f"{self._name} holds no usable rows.")
        dates = np.array(sorted(counts))
        eras = np.split(dates, np.flatnonzero(np.diff(dates) > _STRAY_GAP_DAYS) + 1)
        sizes = [sum(counts[date] for date in era.tolist()) for era in eras]
        strays = {date for era, size in zip(eras, sizes, strict=True) if size < 0.05 * max(sizes) for date in era}
        if strays and self._options.hints.on_bad_rows != "drop":
            stray = min(strays, key=lambda date: date not in self._places)
            raise DataError(
                f"{self._places.get(stray, self._name)}: the date {date_text(stray)} is over ten years away from the "
                "other rows. Correct it, or pass on_bad_rows='drop'."
            )
        self._tally[_STRAYS] = sum(counts[date] for date in strays)
        return [date for date in dates.tolist() if date not in strays]

    def _fit_hours(self, dates: list[int], groups: Groups) -> Hours:
        options = self._options
        # Daily bars are refused before anything else is held against them.
        bar = self._source.trade_bar_seconds or self._survey.bar_seconds(self._name)
        if not self._survey.has_volume:
            raise DataError(
                f"{self._name} has no volume. Fills and impact depend on each bar's traded volume, so quotes and "
                "index levels cannot be used. If the column has an unusual name, pass columns={'volume': NAME}."
            )
        schedule = None if options.hours is None else parse_hours(options.hours)
        if options.calendar:
            schedule = calendar_schedule(options.calendar, dates, options.hours)
        if schedule is not None and self._finds_another_zone(schedule, bar):
            self._look_at(groups("finding the hours"))
        hours = fit_hours(self._survey, schedule, bar, self._bar_label)
        if not options.calendar:
            self._look_for_clock_changes(hours)
        if hours.schedule.warning:
            self._warnings.append(hours.schedule.warning)
        if self._sample is not None:
            hours, warning = fit_nights(hours, self._survey, self._sample, options.night_dates)
            self._warnings += [warning] if warning else []
        cells = self._survey.day_spans.total() * len(hours.bar_starts)
        if cells > max(_SMALL_GRID, _MAX_CELLS_PER_ROW * self._survey.rows_by_date.total()):
            raise DataError(
                f"{self._name}: bars of {hours.bar_seconds} s would need a grid of {cells:,} cells, over "
                f"{_MAX_CELLS_PER_ROW} for each row. Resample the rows to longer bars."
            )
        return hours

    def _finds_another_zone(self, schedule: Schedule, bar: int) -> bool:
        """Refuses stamps that are far from the given hours, and corrects those that only ignore daylight saving."""
        read_as = None if self._has_own_zone or not self._exchange_zone else self._written_zone or self._exchange_zone
        if read_as and (zone := ZoneFit(self._survey, schedule.sessions, bar, read_as).without_daylight_saving()):
            problem = f"{self._name}: the stamps ignore daylight saving, so in one season they are an hour off"
            if self._options.hints.timezone:
                raise DataError(f"{problem}. Pass timezone={zone!r}.")
            self._found_zone = zone
            self._warnings.append(f"{problem}. They were read with timezone={zone!r}; pass that to confirm it.")
            return True
        refuse_wrong_zone(self._survey, schedule.sessions, bar, self._name, read_as)
        return False

    def _look_for_clock_changes(self, hours: Hours) -> None:
        """Hours cannot be inferred for a day that clearly moves. If they are given, or it is less clear, we warn."""
        survey, is_short = self._survey, hours.bar_starts[-1] - hours.bar_starts[0] < ALL_DAY
        is_clear = day_moves_by_an_hour(survey, by_volume=self._zone == "UTC" and is_short)
        if is_clear or (is_short and volume_moves_with_the_clocks(survey)):
            problem = f"{self._name}: {explain_moving_day(survey, hours.bar_seconds, has_zone=self._has_own_zone)}"
            if is_clear and self._options.hours is None:
                raise DataError(problem)
            self._warnings.append(problem)

    def _instruments(self, rows: pd.DataFrame, dates: list[int]) -> Iterator[_Rows]:
        stamps = self._local_seconds(rows)
        columns = rows.reindex(columns=list(self._column_names)).fillna({"volume": 0.0})
        values = {name: columns[name].to_numpy(np.float64) for name in self._column_names}
        for part in _parts(rows):
            kept: Any = part
            if self._tally[_STRAYS]:
                kept = part.start + np.flatnonzero(np.isin(stamps[part] // DAY_SECONDS, dates))
            yield str(rows["instrument"].iloc[part.start]), stamps[kept], {name: values[name][kept] for name in values}

    def _check_placement(self, hours: Hours) -> None:
        placed = self._tally.pop(PLACED, 0)
        if not placed:
            raise DataError(
                f"{self._name}: no row falls on a trading day within the hours {hours}. Check calendar=, hours= and "
                "timezone=."
            )
        if self._tally[OFF_GRID] > placed / 2:
            raise DataError(
                f"{self._name}: most stamps fall between the bars of a {hours.bar_seconds} s grid. Resample the rows "
                "to bars of one length."
            )
        written, kept = np.array(list(self._volumes.values())).T
        mostly_lost = [name for name, (whole, part) in self._volumes.items() if part < 0.5 * whole]
        if kept.sum() < (1 - _LARGE_SHARE) * written.sum():
            self._warn_of_lost_volume(f"{1 - kept.sum() / written.sum():.0%} of the volume", hours)
        elif mostly_lost:
            more = f" and {len(mostly_lost) - 3:,} more" * (len(mostly_lost) > 3)
            self._warn_of_lost_volume(f"most of the volume of {', '.join(mostly_lost[:3])}{more}", hours)

    def _warn_of_lost_volume(self, what: str, hours: Hours) -> None:
        advice = "If it should be traded, check hours=, calendar= and timezone=."
        if (own := str(fit_hours(self._survey, None, hours.bar_seconds, self._bar_label))) != str(hours):
            advice += f" The rows themselves suggest hours={own.replace(' ', '')!r}."
        self._warnings.append(
            f"{self._name}: {what} lies outside the hours {hours} or on days when the exchange is shut, and was "
            f"dropped. {advice}"
        )

    def _describe(self, hours: Hours) -> dict[str, str]:
        options = self._options
        auctions = sorted({"closing" if column else "opening" for column in hours.auctions.values()})
        return {
            **self._source.describe(),
            "time zone": self._zone or "not named; the stamps' own clock is taken as the exchange's",
            "calendar": options.calendar or "none, so early closes are not foreseen",
            "hours": str(hours) + ("" if options.calendar or options.hours else " (inferred)"),
            "bars": f"{len(hours.bar_starts)} a day of {hours.bar_seconds} s, stamped at their {hours.bar_label}"
            + (" (inferred; bar_label= sets it)" if self._bar_label == "auto" else ""),
            "auctions": " and ".join(auctions) + ", joined to the nearest bar"
            if auctions
            else "none outside the hours",
            **({"nights": f"night_dates={hours.night_dates!r}"} if hours.bar_starts[0] < 0 else {}),
        }


def _parts(rows: pd.DataFrame) -> list[slice]:
    """The rows of each instrument."""
    codes = rows["instrument"].cat.codes.to_numpy()
    edges = [0, *(np.flatnonzero(codes[1:] != codes[:-1]) + 1).tolist(), len(rows)]
    return [slice(first, stop) for first, stop in pairwise(edges) if stop > first]
