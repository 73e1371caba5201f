"""The volume forecast: each bar's share of the day, from earlier days alone.

It is a geometric-mean profile, because one block trade should not bend it. The profile pooled over all instruments
comes first; an instrument departs from it as far as its own recent days give evidence.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from gym_exec._arrays import Floats

POOLED_DAYS = 60
OWN_DAYS = 20
_POOLED_SMOOTHING = 1 / 40  # of a day
_OWN_SMOOTHING = 1 / 10
_OWN_PRIOR_DAYS = 5.0
_EMPTY_POWER = 0.5  # of the rate at which a bar trades; under 1, as what an empty bar cannot fill only rolls on
_SPIKE_EVIDENCE = 10.0  # a bar keeps half its own bump when the bump's squared t-statistic is this
_FULL_DAY = 0.85  # of the grid; under 1, as an exchange that lengthens its hours makes all earlier days short
_CLOSING_SHARE = 1 / 13  # of a day: the rise in volume that moves with an early close


def trailing_sum(values: Floats, window: int) -> Floats:
    """Row i of the result sums the ``window`` rows before row i."""
    totals = np.zeros_like(values)
    np.cumsum(values[:-1], axis=0, out=totals[1:])
    totals[window:] -= totals[:-window].copy()
    return totals


class VolumeForecaster:
    """Show it every instrument's days with ``add``, then ask for each instrument's forecasts."""

    def __init__(self, n_bars: int) -> None:
        self._n_bars = n_bars
        self._sums_by_date: dict[int, Floats] = {}
        self._pooled: tuple[NDArray[np.int64], Floats, Floats, Floats] | None = None

    def add(self, days: NDArray[np.void], volume: Floats) -> None:
        shape, traded = self._log_shape(days, volume)
        counted = np.broadcast_to(traded.any(axis=1, keepdims=True), shape.shape)
        for date, sums in zip(days["date"].tolist(), np.stack([shape, shape**2, traded, counted], 1), strict=True):
            self._sums_by_date[date] = self._sums_by_date.get(date, 0.0) + sums
        self._pooled = None

    def forecast(self, days: NDArray[np.void], volume: Floats) -> NDArray[np.float32]:
        """Shares for one instrument's days: positive and summing to 1 within each day's hours, 0 outside them."""
        dates, *by_date = self._pooled_profiles()
        pooled, noise, traded_rate = (values[np.searchsorted(dates, days["date"])] for values in by_date)
        shape, traded = self._log_shape(days, volume)
        count = trailing_sum(traded.astype(float), OWN_DAYS)
        departure = trailing_sum(shape, OWN_DAYS) - count * pooled
        trend = self._smooth(departure, _OWN_SMOOTHING) / (self._smooth(count, _OWN_SMOOTHING) + _OWN_PRIOR_DAYS)
        profile = np.exp(pooled + _with_spikes(trend, departure, count, noise)) * traded_rate**_EMPTY_POWER
        for row in np.flatnonzero(days["close_bar"] - days["open_bar"] < self._n_bars):
            self._shorten(profile[row], days["open_bar"][row], days["close_bar"][row])
        shares: NDArray[np.float32] = (profile / profile.sum(axis=1, keepdims=True)).astype(np.float32)
        return shares

    def _pooled_profiles(self) -> tuple[NDArray[np.int64], Floats, Floats, Floats]:
        if self._pooled is None:
            dates = sorted(self._sums_by_date)
            sums = trailing_sum(np.stack([self._sums_by_date[date] for date in dates]), POOLED_DAYS)
            total, squares, count, days = sums.transpose(1, 0, 2)
            scatter = (squares - total**2 / np.maximum(count, 1)).sum(axis=1, keepdims=True)
            freedom = np.maximum(count - 1, 0).sum(axis=1, keepdims=True)
            noise = np.where(freedom > 0, np.maximum(scatter, 0) / np.maximum(freedom, 1), 1.0)
            trend = self._smooth(total, _POOLED_SMOOTHING) / np.maximum(self._smooth(count, _POOLED_SMOOTHING), 1e-3)
            traded_rate = (count + 5 * self._smooth((count + 0.1) / (days + 0.1), _POOLED_SMOOTHING)) / (days + 5)
            self._pooled = np.array(dates), _with_spikes(trend, total, count, noise), noise, traded_rate
        return self._pooled

    def _log_shape(self, days: NDArray[np.void], volume: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Log volume less the day's mean, 0 in bars that say nothing of a normal day's shape."""
        traded = (volume > 0) & self._is_full_day(days)[:, None]
        logs = np.log(volume, where=traded, out=np.zeros_like(volume))
        level = logs.sum(axis=1, keepdims=True) / np.maximum(traded.sum(axis=1, keepdims=True), 1)
        return (logs - level) * traded, traded

    def _is_full_day(self, days: NDArray[np.void]) -> NDArray[np.bool_]:
        is_full: NDArray[np.bool_] = days["close_bar"] - days["open_bar"] >= _FULL_DAY * self._n_bars
        return is_full

    def _smooth(self, values: Floats, share_of_day: float) -> Floats:
        width = 2 * round(self._n_bars * share_of_day / 2) + 1
        smoothed: Floats = uniform_filter1d(values, width, axis=1, mode="nearest")
        return smoothed

    def _shorten(self, profile: Floats, open_bar: int, close_bar: int) -> None:
        closing = min(round(self._n_bars * _CLOSING_SHARE), close_bar - open_bar)
        if closing and close_bar < _FULL_DAY * self._n_bars:
            profile[close_bar - closing : close_bar] *= profile[-closing:] / profile[-2 * closing : -closing].mean()
        profile[:open_bar] = profile[close_bar:] = 0


def _with_spikes(trend: Floats, total: Floats, count: Floats, noise: Floats) -> Floats:
    """The smooth trend, plus each bar's own bump (the open, the close, the full hour) where noise cannot explain it."""
    bump = total / np.maximum(count, 1) - trend
    evidence = count * bump**2
    return trend + bump * evidence / (evidence + _SPIKE_EVIDENCE * noise + 1e-18)
