"""Made-up minute bars of any size, for the benchmarks of data."""

import numpy as np
import pyarrow as pa

BARS_A_DAY = 400


def bar_tables(n_instruments, n_days, *, by_day):
    """A table for each instrument or, as a daily download gives them, one for each day with all instruments."""
    rng = np.random.default_rng(0)
    names = pa.array([f"S{number:05}" for number in range(n_instruments)])
    days = np.busday_offset("2023-01-02", np.arange(n_days)).astype("datetime64[s]")
    stamps = days[:, None] + (9 * 3600 + 60 * np.arange(BARS_A_DAY))
    for part in range(n_days if by_day else n_instruments):
        codes = np.tile(np.arange(n_instruments), BARS_A_DAY) if by_day else np.full(stamps.size, part)
        opens, closes = (50 + codes % 100 + rng.normal(0, 0.1, (2, len(codes)))).round(2)
        yield pa.table(
            {
                "instrument": names.take(codes),
                "datetime": stamps[part].repeat(n_instruments) if by_day else stamps.ravel(),
                "open": opens,
                "high": (np.maximum(opens, closes) + 0.01).round(2),
                "low": (np.minimum(opens, closes) - 0.01).round(2),
                "close": closes,
                "volume": np.ceil(rng.lognormal(7, 0.7, len(codes))).astype(np.int64),
            }
        )
