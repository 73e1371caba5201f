"""From a source of rows to a market."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec.errors import DataError
from gym_exec.market import readers
from gym_exec.market.build.assemble import Assembler, ColumnSink
from gym_exec.market.build.calendars import calendar_schedule, exchange_zone
from gym_exec.market.build.dense import OFF_GRID, PLACED, closing_auctions, place_rows, spread_on_grid
from gym_exec.market.build.fit_hours import fit_hours
from gym_exec.market.build.survey import Survey
from gym_exec.market.forecast import Floats
from gym_exec.market.hours import DAY_SECONDS, Hours, Ints, Schedule, parse_hours
from gym_exec.market.market import Auction, Market, date_text
from gym_exec.market.options import MarketOptions

_BOOKKEEPING = {"instrument", "datetime", "utc_offset_s", "file", "line"}
_STRAY_GAP_DAYS = 3653
_STRAYS = "rows dropped for a date over ten years from the others"
_SMALL_GRID = 50_000_000  # cells
_MAX_CELLS_PER_ROW = 200


class MarketBuilder:
    """Surveys the rows once to fit a grid, then goes over them again to fill it."""

    def __init__(self, source: readers.BarSource, options: MarketOptions) -> None:
        self._source, self._options, self._name = source, options, source.label
        self._exchange_zone = exchange_zone(options.calendar) if options.calendar else None
        self._survey = Survey()
        self._column_names: dict[str, None] = {}
        self._places: dict[int, str] = {}  # of the earliest and latest rows, by date
        self._zone: str | None = None
        self._tally: Counter[str] = Counter()

    def build(self, groups: Callable[[], Iterable[pd.DataFrame]], sink: ColumnSink) -> Market:
        """``groups`` gives the rows, every instrument whole within one frame; it is called twice."""
        for group in groups():
            self._look_at(self._source.sorted_unique(group))
        # The second pass meets the same repeats again.
        reader_notes = [f"{count:,} rows dropped: {reason}" for reason, count in self._source.report.dropped.items()]
        dates = self._plausible_dates()
        hours = self._fit_hours(dates)
        splits = self._read_splits()

        assembler = Assembler(
            sink, len(hours.bar_starts), hours.bar_seconds, detects_splits=self._options.detects_splits
        )
        auctions = []
        for group in groups():
            for instrument, stamps, values in self._instruments(self._source.sorted_unique(group), dates):
                days, cells, values, is_auction = place_rows(stamps, values, hours, self._tally)
                if len(days):
                    if hours.has_closing_auction:
                        auctions.append(closing_auctions(days, cells, values, is_auction, len(hours.bar_starts)))
                    ratios = split_ratios(splits, instrument, days["date"])
                    columns = spread_on_grid(days, cells, values, len(hours.bar_starts), ratios)
                    assembler.add(instrument, days, columns, ratios)
        self._check_placement(hours)
        days = assembler.finish()
        tally_notes = [f"{count:,} {what}" for what, count in self._tally.items() if count]
        if unknown := sorted(splits.keys() - assembler.instruments):
            tally_notes.append(f"{len(unknown):,} instruments in stock_splits have no bars: {', '.join(unknown[:5])}")
        return Market(
            tuple(assembler.instruments),
            hours.bar_starts,
            hours.bar_seconds,
            days,
            sink.columns(),
            self._describe(hours),
            (*self._source.report.notes, *reader_notes, *tally_notes, *assembler.notes),
            timezone=self._zone,
            fitted_hours=replace(hours, schedule=Schedule(hours.schedule.sessions)),
            auction=Auction(*np.hstack(auctions)) if auctions else None,
        )

    @property
    def dropped_bad_rows(self) -> bool:
        return bool(self._source.report.bad or self._tally[_STRAYS])

    @property
    def _bar_label(self) -> str:
        given = self._options.hints.bar_label
        return given if given != "auto" else self._source.report.bar_label or "auto"

    def _look_at(self, rows: pd.DataFrame) -> None:
        if rows.empty:
            return
        stamps = self._local_seconds(rows)
        self._survey.add(np.asarray(rows["instrument"].cat.codes, np.int64), stamps, rows["volume"].to_numpy())
        self._column_names |= {name: None for name in rows if name not in _BOOKKEEPING and rows[name].notna().any()}  # type: ignore[misc]
        for row in (int(stamps.argmin()), int(stamps.argmax())):
            where = self._source.where(int(rows["file"].iloc[row]), int(rows["line"].iloc[row]))
            self._places[int(stamps[row]) // DAY_SECONDS] = where

    def _local_seconds(self, rows: pd.DataFrame) -> Ints:
        """Stamps as the exchange's wall clock shows them."""
        stamps = rows["datetime"]
        written_zone = self._options.hints.timezone or self._source.report.timezone
        if stamps.dt.tz is None and written_zone and self._exchange_zone not in (None, written_zone):
            stamps = stamps.dt.tz_localize(
                written_zone, ambiguous=np.zeros(len(rows), bool), nonexistent="shift_forward"
            )
        offsets: Any = 0
        if stamps.dt.tz is not None:
            zone = self._exchange_zone or self._options.hints.timezone
            if zone is None and "utc_offset_s" in rows:
                offsets = rows["utc_offset_s"].fillna(0).to_numpy(np.int64)
            else:
                stamps = stamps.dt.tz_convert(zone or stamps.dt.tz)
                self._zone = str(stamps.dt.tz)
            stamps = stamps.dt.tz_localize(None)
        else:
            self._zone = self._exchange_zone or written_zone or self._zone
        seconds: Ints = stamps.to_numpy().astype("datetime64[s]").astype(np.int64) + offsets
        return seconds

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

    def _fit_hours(self, dates: list[int]) -> Hours:
        options = self._options
        self._survey.bar_seconds(self._name)  # daily bars are refused before anything else is held against them
        if not self._survey.has_volume:
            raise DataError(
                f"{self._name} has no volume. Fills and impact depend on each bar's traded volume, so quotes and "
                "index levels cannot be used. If the column has an unusual name, pass columns={'volume': NAME}."
            )
        schedule = calendar_schedule(options.calendar, dates) if options.calendar else None
        if options.hours is not None:
            sessions = parse_hours(options.hours).sessions
            schedule = Schedule(sessions) if schedule is None else replace(schedule, sessions=sessions)
        hours = fit_hours(self._survey, schedule, self._bar_label, self._name, is_utc=self._zone == "UTC")
        cells = self._survey.day_spans.total() * len(hours.bar_starts)
        if cells > max(_SMALL_GRID, _MAX_CELLS_PER_ROW * self._survey.rows_by_date.total()):
            raise DataError(
                f"{self._name}: bars of {hours.bar_seconds} s would need a grid of {cells:,} cells, over "
                f"{_MAX_CELLS_PER_ROW} for each row. Resample the rows to longer bars."
            )
        return hours

    def _read_splits(self) -> dict[Any, pd.DataFrame]:
        if self._options.stock_splits is None or self._options.detects_splits:
            return {}
        return dict(list(readers.read_splits(self._options.stock_splits, self._options.hints).groupby("instrument")))

    def _instruments(self, rows: pd.DataFrame, dates: list[int]) -> Iterator[tuple[str, Ints, dict[str, Floats]]]:
        stamps = self._local_seconds(rows)
        columns = rows.reindex(columns=list(self._column_names)).fillna({"volume": 0.0})
        values = {name: columns[name].to_numpy(np.float64) for name in self._column_names}
        firsts = np.flatnonzero(np.diff(rows["instrument"].cat.codes.to_numpy(np.int64), prepend=-1))
        for first, stop in zip(firsts, [*firsts[1:], len(rows)], strict=False):
            kept = first + np.flatnonzero(np.isin(stamps[first:stop] // DAY_SECONDS, dates))
            yield str(rows["instrument"].iloc[first]), stamps[kept], {name: values[name][kept] for name in values}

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
        }


def split_ratios(splits: dict[Any, pd.DataFrame], instrument: str, dates: NDArray[np.int64]) -> Floats:
    """New shares per old one on each day; a split on a day without bars counts on the next day that has some."""
    ratios = np.ones(len(dates) + 1)
    if instrument in splits:
        table = splits[instrument]
        days = table["date"].to_numpy().astype("datetime64[D]").astype(np.int64)
        np.multiply.at(ratios, np.searchsorted(dates, days), table["ratio"].to_numpy())
    return ratios[:-1]
