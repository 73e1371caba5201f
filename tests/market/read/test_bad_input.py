"""An error names the file, the line and the cause, and limits refuse what no real file needs."""

import gzip
import json
import pickle
import zipfile
from fractions import Fraction

import gymnasium as gym
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from gym_exec import read_bars
from gym_exec.errors import DataError
from gym_exec.market.read import limits, records
from tests.market.read.support import CSV, ROWS, as_rows, save, table

BAD_ROWS = {
    "X,2024-01-12 09:30,10,9,11,10,5": r"high \(9\) is below low \(11\)",
    "X,2024-01-12 09:30,10,11,9,ten,5": "close 'ten' is not a number",
    "X,2024-01-12 09:30,10,11,9,,5": "close is empty",
    "X,2024-01-12 09:30,10,11,9,0,5": "close '0' is zero",
    "X,2024-01-12 09:30,10,11,9,inf,5": "close 'inf' is not finite",
    "X,2024-01-12 09:30,10,11,9,10,-5": "volume '-5' is negative",
    "X,2024-02-30 09:30,10,11,9,10,5": "is not a date and time",
    "X,2024-01-12 09:30Z,10,11,9,10,5": "has a time zone, unlike",
    ",2024-01-12 09:30,10,11,9,10,5": "instrument is empty",
    "X,2024-01-12 09:30,10,11": "has 4 field",
    '"X,2024-01-12 09:30,10,11,9,10,5': "quote is opened",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_stops_the_load_or_is_dropped_and_counted(tmp_path, row):
    lines = CSV.splitlines()
    path = save(tmp_path / "bars.csv", "\n".join(["A title", *lines[:3], "", row, *lines[3:]]))
    with pytest.raises(DataError, match=rf"bars.csv, line 6: .*{BAD_ROWS[row]}.*on_bad_rows"):
        read_bars(path)
    with pytest.warns(UserWarning, match="Dropped 1 bad row"):
        bars = read_bars(path, on_bad_rows="drop")
    assert as_rows(bars) == ROWS
    assert sum(bars.attrs["dropped"].values()) == 1


def minute_bars(count):
    """Long lines with a last column that is not read, where a quote would swallow later rows unseen."""
    stamps = pd.date_range("2024-01-16", periods=count, freq="min").astype(str)
    return [f"{stamp},10.5,100,{'note ' * 100}" for stamp in stamps]


@pytest.mark.parametrize("column", [0, 3])
@pytest.mark.parametrize(("count", "bad"), [(50, 0), (50, 25), (50, 49), (2000, 3), (2000, 1200)])
def test_an_unclosed_quote_names_its_line_and_spoils_no_other(tmp_path, monkeypatch, count, bad, column):
    monkeypatch.setattr(limits, "TEXT_BLOCK_BYTES", limits.TEXT_BLOCK_BYTES // 10)  # 2,000 lines fill three
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", limits.MAX_LINE_BYTES // 10)
    lines = minute_bars(count)
    cells = lines[bad].split(",")
    cells[column] = '"' + cells[column]
    lines[bad] = ",".join(cells)
    path = save(tmp_path / "A.csv", "\n".join(["datetime,close,volume,note", *lines]))
    with pytest.raises(DataError, match=f"A.csv, line {bad + 2}: a quote is opened and never closed"):
        read_bars(path)
    with pytest.warns(UserWarning, match="Dropped 1 bad row"):
        assert len(read_bars(path, on_bad_rows="drop")) == count - 1


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('"' + CSV, 1),
        ('"' + CSV.split("\n", 1)[1], 1),
        ('datetime,close,volume,note\n2024-01-16 09:30,10,5,12" disc\n2024-01-16 09:31,10,5,"late\n', 3),
    ],
    ids=["the header", "the first row of a file with no header", "the last row, after a quote that is only text"],
)
def test_an_unclosed_quote_at_either_end(tmp_path, text, line):
    with pytest.raises(DataError, match=f"A.csv, line {line}: a quote is opened and never closed"):
        read_bars(save(tmp_path / "A.csv", text))


def test_lines_are_counted_past_a_cell_of_several_lines(tmp_path):
    text = 'datetime,close,volume,note\n2024-01-16 09:30,10,5,"one\ntwo"\n2024-01-16 09:31,ten,5,\n'
    with pytest.raises(DataError, match="line 4: close 'ten'"):
        read_bars(save(tmp_path / "A.csv", text))


def test_an_unclosed_quote_is_not_passed_over_as_a_row_of_units(tmp_path):
    text = 'instrument,datetime,close,volume\n"A,,,\nA,2024-01-16 09:30,10,5\n'
    with pytest.raises(DataError, match="line 2: a quote is opened and never closed"):
        read_bars(save(tmp_path / "bars.csv", text))


def test_a_first_row_without_numbers_is_not_passed_over_as_a_row_of_units(tmp_path):
    bars = "instrument,datetime,close,volume\n{}\nA,2024-01-16 09:30,10,5\n"
    assert len(read_bars(save(tmp_path / "units.csv", bars.format("text,time,USD,shares")))) == 1
    with pytest.raises(DataError, match="line 2"):
        read_bars(save(tmp_path / "bars.csv", bars.format("A,tbd,tbd,tbd")))

    orders = "instrument,date,side,amount\n{}\nSYN00,2024-03-04,buy,1000\n"
    env = gym.make("ExecOrder-v0", orders=save(tmp_path / "units.csv", orders.format("-,-,-,shares")))
    assert env.unwrapped.n_orders == 1
    with pytest.raises(DataError, match="line 2"):
        gym.make("ExecOrder-v0", orders=save(tmp_path / "orders.csv", orders.format("SYN01,today,sell,all")))


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    rows = "".join(f"2024-01-16 09:3{minute},10,5,{note}\n" for minute, note in enumerate(["GS", '"', "GS", '"']))
    with pytest.raises(DataError, match="line 3: a quote is opened and never closed"):
        read_bars(save(tmp_path / "A.csv", f"datetime,close,volume,broker\n{rows}"))


def test_a_damaged_byte_spoils_only_its_own_row(tmp_path):
    content = CSV.replace("NA", "平安银行").encode().replace(b"10.62", b"10.\xff2")
    with pytest.warns(UserWarning, match="Dropped 1 bad row"):
        bars = read_bars(save(tmp_path / "bars.csv", content), on_bad_rows="drop")
    assert bars["instrument"].tolist() == ["000001"] * 3 + ["平安银行"]


def test_a_typed_stamp_far_outside_the_calendar(tmp_path):
    stamps = pa.array([1_705_051_800_000_000, 2**62], pa.timestamp("us"))
    pyarrow.parquet.write_table(pa.table({"time": stamps, "close": [1, 2], "volume": [1, 2]}), tmp_path / "A.parquet")
    with pytest.raises(DataError, match=r"A.parquet, row 1: .* is not a date and time"):
        read_bars(tmp_path / "A.parquet")


def test_a_key_that_only_late_rows_have_is_read_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_BATCH_RECORDS", 2)
    rows = [{"time": f"2024-01-16 09:3{minute}", "close": 10, "volume": 5} for minute in range(4)]
    rows[2]["note"], rows[3]["vwap"] = "not read", 10.01
    for source in (rows, save(tmp_path / "A.json", json.dumps(rows))):
        assert read_bars(source)["vwap"].fillna(0).tolist() == [0, 0, 0, 10.01]
    with pytest.raises(DataError, match="line 4: has 'vwap', which the first 2 rows lack"):
        read_bars(save(tmp_path / "A.jsonl", "\n".join(map(json.dumps, rows))))


def test_conflicting_rows_are_both_named(tmp_path):
    save(tmp_path / "a.csv", CSV)
    save(tmp_path / "b.csv", CSV.replace("10.62", "10.63"))
    with pytest.raises(DataError, match=r"a.csv, line 6 and .*b.csv, line 6 are conflicting"):
        read_bars(tmp_path)
    with pytest.warns(UserWarning, match="Dropped 2"):
        assert as_rows(read_bars(tmp_path, on_bad_rows="drop")) == ROWS[:-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"datetime,close,volume\n", "no bars"),
        (b"<!DOCTYPE html><html>Too many requests</html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes(range(256)) * 4, "neither text nor a known format"),
        (gzip.compress(CSV.encode(), mtime=0)[:-20], "cut off"),
        (table().to_parquet()[:-20], "cut off"),
        (b"PAR1\0" + table().to_parquet()[4:], "damaged"),
        (pickle.dumps(table())[:-20], "cut off"),
        (pickle.dumps([1, 2]), "holds a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_tables(tmp_path, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read_bars(save(tmp_path / "bars.dat", content))
    assert "bars.dat" in str(caught.value)


def test_a_mistyped_path_gets_the_nearest_name(tmp_path):
    save(tmp_path / "bars.csv", CSV)
    with pytest.raises(DataError, match=r"Did you mean 'bars.csv'"):
        read_bars(tmp_path / "bras.csv")


def test_the_limit_on_line_length(tmp_path):
    with pytest.raises(DataError, match="line 7: the line is longer than the limit"):
        read_bars(save(tmp_path / "bars.csv", CSV + "9" * (limits.MAX_LINE_BYTES + 1)))


@pytest.mark.parametrize("kind", ["gz", "zip"])
def test_the_limit_on_unpacked_size(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", limits.MIB)
    path, content = tmp_path / f"bars.csv.{kind}", CSV.encode() + b"\n" * (3 * limits.MIB)
    if kind == "gz":
        save(path, gzip.compress(content))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("bars.csv", content)
    with pytest.raises(DataError, match="unpacks to more than 1 MiB"):
        read_bars(path)


@pytest.mark.parametrize("line", ["\n", " \r\n", ",,,,,,\n"])
def test_the_limit_on_blank_lines(tmp_path, monkeypatch, line):
    monkeypatch.setattr(limits, "MAX_BLANK_LINES", 1000)
    assert as_rows(read_bars(save(tmp_path / "bars.csv", CSV + line * 1000))) == ROWS
    with pytest.raises(DataError, match="over 1,000 more blank lines"):
        read_bars(save(tmp_path / "bars.csv", CSV + line * 1100))


def test_a_name_that_is_too_long_is_told_the_limit(tmp_path):
    with pytest.raises(DataError, match="at most 256 characters"):
        read_bars(save(tmp_path / "bars.csv", CSV.replace("NA", "N" * 257)))


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_that_calls_a_function_is_refused_by_name_before_it_runs(tmp_path):
    path = save(tmp_path / "bars.pkl", pickle.dumps(Touches(tmp_path / "touched")))
    with pytest.raises(DataError, match=r"io.open.*trust_pickles=True"):
        read_bars(path)
    assert not (tmp_path / "touched").exists()


def test_trust_lets_other_types_through(tmp_path):
    table().assign(note=Fraction(1, 3)).to_pickle(tmp_path / "bars.pkl")
    with pytest.raises(DataError, match=r"fractions.Fraction"):
        read_bars(tmp_path / "bars.pkl")
    assert as_rows(read_bars(tmp_path / "bars.pkl", trust_pickles=True)) == ROWS


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_ordinary_pickles_need_no_trust(tmp_path, protocol):
    frame = table().astype({"instrument": "category", "volume": "Int64"})
    frame["datetime"] = frame["datetime"].dt.tz_localize("Asia/Shanghai")
    frame.assign(day=frame["datetime"].dt.date, gap=pd.NaT).to_pickle(tmp_path / "bars.pkl", protocol=protocol)
    bars = read_bars(tmp_path / "bars.pkl")
    assert as_rows(bars.assign(datetime=bars["datetime"].dt.tz_localize(None))) == ROWS
