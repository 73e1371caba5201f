"""Bars as raw numbers with no header: TDX's minute files and Qlib's usual directory."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from gym_exec.errors import DataError
from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member
from gym_exec.market.read.files import QLIB_FIELD
from gym_exec.market.read.table import EmptyError, RawRows, Table

_PRICES = ("open", "high", "low", "close")
_TDX_RECORD = np.dtype(
    [
        ("date", "<u2"),
        ("minute", "<u2"),
        *((name, "<f4") for name in (*_PRICES, "turnover")),
        ("volume", "<u4"),
        ("", "V4"),
    ]
)
_TDX_DECIMALS = 3  # float32 would turn 10.01 into 10.0100002


def tdx_table(member: Member) -> Table:
    """A ``.lc1`` or ``.lc5`` file. Its date is (year - 2004) × 2048 + month × 100 + day."""
    content = member.stream.read()
    if not content:
        raise EmptyError(f"{member.name}: is empty.")
    if len(content) % _TDX_RECORD.itemsize:
        raise DataError(f"{member.name}: is cut off, since a TDX record has 32 bytes. Download it again.")
    records = np.frombuffer(content, _TDX_RECORD)
    years, month_and_day = np.divmod(records["date"].astype(np.int64), 2048)
    hours, minutes = np.divmod(records["minute"].astype(np.int64), 60)
    columns = {
        "datetime": (((years + 2004) * 10_000 + month_and_day) * 100 + hours) * 100 + minutes,
        **{name: records[name].astype(float).round(_TDX_DECIMALS) for name in _PRICES},
        **{name: records[name].astype(float) for name in ("volume", "turnover")},
    }
    return _table(member.name, member.path, {name: pa.array(values) for name, values in columns.items()}, "record")


def qlib_table(member: Member) -> Table:
    """An instrument's folder in Qlib's ``features``, from the path of one of its fields."""
    path = Path(member.path)
    root, frequency = path.parents[2], path.name.split(".")[1]
    calendar = root / "calendars" / f"{frequency}.txt"
    if not calendar.is_file():
        raise DataError(f"{member.name}: is one of Qlib's fields, but its stamps, in {calendar}, are not there.")
    stamps = _calendar(calendar, calendar.stat().st_mtime_ns)
    fields = {}
    for file in sorted(path.parent.glob(f"*.{frequency}.bin")):
        values = np.fromfile(file, "<f4")
        first = values[0] if len(values) else 0
        if file.stat().st_size % 4 or first % 1 != 0 or not 0 <= first <= len(stamps) - len(values[1:]):
            raise DataError(f"{file}: is cut off or damaged, or does not belong with the stamps in {calendar}.")
        fields[file.name.split(".")[0]] = int(first), values[1:]
    start, close = fields[path.name.split(".")[0]]
    columns = {"datetime": stamps[start : start + len(close)]}
    for name, (first, values) in fields.items():
        whole = np.full(len(stamps), np.nan)
        whole[first : first + len(values)] = values
        columns[name] = pa.array(whole[start : start + len(close)])
    listed = root / "instruments" / "all.txt"
    names = _spellings(listed, listed.stat().st_mtime_ns) if listed.is_file() else {}
    instrument = names.get(path.parent.name, path.parent.name.upper())
    return _table(str(Path(member.name).parent), root / f"instrument={instrument}" / path.name, columns, "row")


def without_qlib_extras(files: list[Path]) -> list[Path]:
    """Of a Qlib directory, one file for each instrument: its closes, at the shortest bar length that there is."""
    fields = {path: match for path in files if (match := QLIB_FIELD.search(path.absolute().as_posix()))}
    roots = {path.absolute().parents[2] for path in fields}
    others = [path for path in files if path not in fields and path.absolute().parent.parent not in roots]
    closes = {path: int(match["minutes"] or 1440) for path, match in fields.items() if match["field"] == "close"}
    shortest = min(closes.values(), default=0)
    return others + [path for path, minutes in closes.items() if minutes == shortest] if closes else files


@functools.lru_cache(maxsize=1)  # every instrument has the same one
def _calendar(path: Path, changed_ns: int) -> pa.Array:
    texts = pa.array([line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()], pa.string())
    return texts.cast(pa.timestamp("us"))


@functools.lru_cache(maxsize=1)
def _spellings(path: Path, changed_ns: int) -> dict[str, str]:
    """The folders' names are in lower case, and this list has the real ones."""
    return {name.lower(): name for name in re.findall(r"(?m)^[^\t,\r\n]+", path.read_text("utf-8-sig"))}


def _table(name: str, path: PurePath, columns: dict[str, pa.Array], unit: str) -> Table:
    arrays = list(columns.values())

    def batches(positions: Sequence[int]) -> Iterator[RawRows]:
        for start in range(0, len(arrays[0]), limits.BATCH_ROWS):
            stop = min(start + limits.BATCH_ROWS, len(arrays[0]))
            yield RawRows({at: arrays[at][start:stop] for at in positions}, np.arange(start, stop))

    return Table(name, path, list(columns), batches, unit)
