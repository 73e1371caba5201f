"""The instrument and the date, where only a file's path has them."""

import re
import urllib.parse
from pathlib import PurePath

from gym_exec.market.read.files import stem

_DAY = (
    r"(?<!\d)(?:(?:19|20)\d\d([-_./]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])|\d\d[-.]\d\d[-.](?:19|20)\d\d)(?!\d)"
)
_MONTH = r"(?<!\d)(?:19|20)\d\d[-_.](?:0[1-9]|1[0-2])(?!\d)"
_COPY = r"\s*\(\d+\)$|[ -]+(copy|副本)( \d+)?$|^(part|chunk|shard|sheet)[-_ ]?\d.*|[-_ ](part|chunk)[-_ ]?\d+"
_INTERVAL = r"\d+(s|sec|secs|seconds?|m|min|mins|minutes?|h|hours?|d|days?|分钟线?|分)|[mh](1|5|15|30)|q[1-4]"
_FILLER = (
    r"intraday|minutes?|minutely|min|seconds?|hourly|hour|daily|bars?|ohlcv?|candles?|klines?|prices?|quotes?|trades?"
    r"|data|dataset|history|historical|export|raw|full|adjusted|unadjusted|csv|parquet|to|分钟线?|行情|数据"
)
_PARTITION = re.compile(r"(?:instrument|symbol|ticker|sym|code|ts_code|asset|pair)=(.+)", re.IGNORECASE)
_FOLDERS_SEARCHED = 5


def day_in_path(path: PurePath | None) -> str | None:
    """The text of the date nearest to the file's name. A name with two dates is a range, and has none."""
    if path is None:
        return None
    if len({match[0] for match in re.finditer(_DAY, path.name)}) > 1:
        return None
    text = "/".join(path.parts[-_FOLDERS_SEARCHED:])
    text = re.sub(r"year=(\d+)/month=(\d+)/day=(\d+)", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text)
    return next((match[0] for match in reversed(list(re.finditer(_DAY, text)))), None)


def partition_instrument(path: PurePath | None) -> str | None:
    """The instrument of a partitioned data set's folder, such as ``symbol=AAPL``."""
    found = [match[1] for part in (path.parts if path else ()) if (match := _PARTITION.fullmatch(part))]
    return urllib.parse.unquote(stem(found[-1])) if found else None


def instrument_in_path(path: PurePath, year: int) -> str:
    """What is left of the nearest name without dates, bar lengths and words such as "intraday".

    ``year`` is that of the file's first bar. It tells the year in AAPL/2020.csv from the ticker in tokyo/2002.csv.
    """
    if partition := partition_instrument(path):
        return partition
    for part in reversed(path.parts[1:][-_FOLDERS_SEARCHED:]):
        is_partition = "=" in part[1:-1] and not stem(part).endswith(("=X", "=F"))  # Yahoo's EURUSD=X is a ticker
        if not is_partition and (name := _without_filler(stem(part), year)):
            return name
    return stem(path.name)


def _without_filler(name: str, year: int) -> str:
    name = re.sub(f"{_DAY}|{_MONTH}|{_COPY}", "", name, flags=re.IGNORECASE)
    name = re.sub(r"(?<![a-z\d])(\d+)[-_ ](min|minute|sec|second|hour)", r"\1\2", name, flags=re.IGNORECASE)
    kept = ""
    for separator, word in re.findall(r"([-_ ,]*)([^-_ ,]+)", name):
        word = word.strip(".")
        # BAR and MIN are tickers when they come first in capitals.
        filler = re.fullmatch(_FILLER, word, re.IGNORECASE) and (kept or not word.isupper() or len(word) > 4)
        period = re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2]|[qQ][1-4])?", word) and (kept or word.startswith(str(year)))
        counter = not kept and re.fullmatch(r"\d\d?", word) and word == name
        if word and not (filler or period or counter or re.fullmatch(_INTERVAL, word, re.IGNORECASE)):
            kept += separator + word if kept else word
    return kept
