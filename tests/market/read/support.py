"""One small table of bars, which every way of saving it must give back."""

import pandas as pd

ROWS = [
    ("000001", "2024-01-12 09:30:00", 1234.5, 1236.25, 1233.75, 1235.5, 12000),
    ("000001", "2024-01-12 09:31:00", 1235.5, 1237.5, 1235.25, 1236.75, 800),
    ("000001", "2024-01-16 14:30:00", 1240.25, 1241.5, 1239.5, 1241.25, 1534000),
    ("NA", "2024-01-12 09:30:00", 10.5, 10.75, 10.25, 10.55, 300),
    ("NA", "2024-01-16 13:31:00", 10.55, 10.8, 10.5, 10.62, 4500),
]
COLUMNS = ["instrument", "datetime", "open", "high", "low", "close", "volume"]
CSV = "".join(",".join(map(str, row)) + "\n" for row in [COLUMNS, *ROWS])


def table():
    return pd.DataFrame(ROWS, columns=COLUMNS).astype({"datetime": "datetime64[us]"})


def as_rows(bars):
    return [(name, str(stamp), *values) for name, stamp, *values in bars[COLUMNS].itertuples(index=False)]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
