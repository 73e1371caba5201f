"""The built-in market must look like liquid US stocks. The ranges are those measured on real minute bars."""

import numpy as np
import pytest
from scipy.stats import kurtosis

from gym_exec.market.bars.synthetic import synthetic_market


def autocorrelation(values, lag):
    centred = values - np.nanmean(values)
    return np.nanmean(centred[:, lag:] * centred[:, :-lag]) / np.nanmean(centred**2)


def facts(volume, close):
    returns = np.diff(np.log(close), axis=1)
    logs = np.log(np.where(volume > 0, volume, np.nan))
    residual = logs - np.nanmean(logs, axis=1, keepdims=True)
    residual -= np.nanmean(residual, axis=0)
    moves, traded = np.abs(returns) / returns.std(axis=0), volume[:, 1:] > 0
    daily = np.log(volume.sum(axis=1))[None]
    return {
        "return std, bps": 1e4 * returns.std(),
        "excess kurtosis": kurtosis(returns, axis=None),
        "return autocorrelation": autocorrelation(returns, 1),
        "absolute return autocorrelation": autocorrelation(np.abs(returns), 1),
        "volume residual std": np.nanstd(residual),
        **{f"volume autocorrelation {lag}": autocorrelation(residual, lag) for lag in (1, 5, 30)},
        "volume with moves": np.corrcoef(residual[:, 1:][traded], moves[traded])[0, 1],
        "daily volume std": daily.std(),
        "daily volume autocorrelation": autocorrelation(daily, 1),
        "empty bars": (volume == 0).mean(),
        "first minute": (volume[:, 0] / volume.sum(axis=1)).mean(),
    }


RANGES = {
    "return std, bps": (4, 11),
    "excess kurtosis": (7, 13),
    "return autocorrelation": (-0.02, 0.02),
    "absolute return autocorrelation": (0.24, 0.31),
    "volume residual std": (0.6, 0.7),
    "volume autocorrelation 1": (0.25, 0.35),
    "volume autocorrelation 5": (0.14, 0.22),
    "volume autocorrelation 30": (0.04, 0.1),
    "volume with moves": (0.25, 0.35),
    "daily volume std": (0.35, 0.45),
    "daily volume autocorrelation": (0.4, 0.6),
    "empty bars": (0.001, 0.08),
    "first minute": (0.02, 0.03),
}


def test_statistics_lie_in_the_measured_ranges():
    columns = synthetic_market("synthetic").columns
    each = [facts(*pair) for pair in zip(np.split(columns["volume"], 20), np.split(columns["close"], 20), strict=True)]
    means = {name: np.mean([found[name] for found in each]) for name in RANGES}
    assert {name: mean for name, mean in means.items() if not RANGES[name][0] <= mean <= RANGES[name][1]} == {}


def test_volume_by_half_hour():
    volume = synthetic_market("synthetic").columns["volume"]
    shares = (100 * volume / volume.sum(axis=1, keepdims=True)).mean(axis=0).reshape(13, 30).sum(axis=1)
    assert shares == pytest.approx([18.1, 10.5, 8.3, 7.1, 6.2, 5.5, 5.0, 4.7, 4.8, 4.8, 5.2, 5.9, 13.9], abs=0.4)


def test_the_forecast_finds_the_profile_from_earlier_days():
    columns = synthetic_market("synthetic").columns
    shares = columns["volume"] / columns["volume"].sum(axis=1, keepdims=True)
    assert columns["forecast"][0] == pytest.approx(np.full(390, 1 / 390))
    error, error_of_plain_mean = (
        np.abs(forecast / shares.mean(axis=0) - 1).mean()
        for forecast in (columns["forecast"][119], shares[99:119].mean(axis=0))
    )
    assert error < min(0.06, error_of_plain_mean / 2)
