"""Random tables, saved in random mixes of ways, and random damage. Every run tries the same cases."""

import csv
import gzip
import io
import warnings
from contextlib import suppress
from datetime import datetime, timedelta
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gym_exec import read_bars
from gym_exec.errors import DataError
from gym_exec.market.orders.fills import read_fills
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.read import limits
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.small_tables import read_splits
from tests.market.read.support import CSV, save, table

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

bar_tables = st.dictionaries(
    st.tuples(
        st.sampled_from(["000001", "NA", "BRK.B", "600000.SH", "TRUE", "1E5", "平安银行", "A, B"]),
        st.integers(0, 2_000_000).map(lambda minutes: datetime(2019, 1, 1) + timedelta(minutes=minutes)),
    ),
    st.tuples(st.integers(1, 10**8).map(lambda cents: cents / 100), st.integers(0, 10**9)),
    min_size=1,
    max_size=25,
)
dialects = st.fixed_dictionaries(
    {
        "marks": st.sampled_from([(",", "", "."), (",", ",", "."), (";", "", ","), (";", ".", ","), ("\t", " ", ",")]),
        "stamp": st.sampled_from(["%Y-%m-%d %H:%M:%S", "%Y%m%d%H%M", "%d.%m.%Y %H:%M", "%b %d, %Y %I:%M %p"]),
        "order": st.permutations(range(4)),
        "header": st.sampled_from([("Symbol", "Timestamp", "Last", "Vol"), ("代码", "时间", "收盘价", "成交量")]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gbk"]),
        "newline": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "title": st.sampled_from([[], [["Minute bars"], []]]),
        "gzip": st.booleans(),
        "block": st.sampled_from([512, 777, limits.TEXT_BLOCK_BYTES]),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def written(bars, dialect):
    delimiter, thousands, point = dialect["marks"]
    marks = {ord(","): thousands, ord("."): point}
    rows = [dialect["header"]] + [
        (name, stamp.strftime(dialect["stamp"]), f"{close:,.2f}".translate(marks), f"{volume:,}".translate(marks))
        for (name, stamp), (close, volume) in bars.items()
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=dialect["newline"], quoting=dialect["quoting"])
    writer.writerows(dialect["title"] + [[row[position] for position in dialect["order"]] for row in rows])
    content = text.getvalue().encode(dialect["encoding"])
    return gzip.compress(content) if dialect["gzip"] else content


@settings(seeded, max_examples=200)
@given(bar_tables, dialects)
def test_any_mix_of_ways_to_save_gives_the_table_back(folder, bars, dialect):
    with mock.patch.object(limits, "TEXT_BLOCK_BYTES", dialect["block"]):
        found = read_bars(save(folder / "bars.csv", written(bars, dialect)))
    expected = sorted((*key, *values) for key, values in bars.items())
    assert list(found[["instrument", "datetime", "close", "volume"]].itertuples(index=False)) == expected


@seeded
@given(st.integers(0, 59), st.sampled_from([256, 300, 1000]), st.sampled_from(["\n", "\r\n"]))
def test_an_error_names_its_line_wherever_the_blocks_are_cut(folder, bad, block, newline):
    lines = [f"2024-01-16 10:{minute:02},{'oops' if minute == bad else 10.5},100" for minute in range(60)]
    path = save(folder / "lines.csv", newline.join(["datetime,close,volume", *lines]))
    with mock.patch.object(limits, "TEXT_BLOCK_BYTES", block), pytest.raises(DataError, match=f"line {bad + 2}: close"):
        read_bars(path)


def damaged(content):
    def apply(edits):
        data = bytearray(content)
        for position, length, filler in edits:
            data[position : position + length] = filler
        return bytes(data)

    fillers = st.binary(max_size=3) | st.sampled_from([b'"', b",", b"\n", b";", b"-", b"e999", b"9" * 25, b"/"])
    return st.lists(st.tuples(st.integers(0, len(content)), st.integers(0, 6), fillers), min_size=1).map(apply)


FORMS = [
    CSV.encode(),
    CSV.split("\n", 1)[1].encode(),
    CSV.encode("utf-16"),
    gzip.compress(CSV.encode(), mtime=0),
    table().to_json(orient="records", lines=True, date_format="iso").encode(),
    table().to_parquet(),
]


@settings(seeded, max_examples=300)
@given(st.one_of(map(damaged, FORMS)), st.sampled_from(["raise", "drop"]))
def test_damaged_bars_give_sound_rows_or_our_own_error(folder, content, on_bad_rows):
    with suppress(DataError), warnings.catch_warnings(action="ignore", category=UserWarning):
        bars = read_bars(save(folder / "damaged.dat", content), on_bad_rows=on_bad_rows)
        assert bars["close"].between(0, float("inf"), inclusive="neither").all()
        assert not (bars["volume"] < 0).any()
        assert bars["datetime"].notna().all()
        assert not bars.duplicated(["instrument", "datetime"]).any()


@pytest.mark.parametrize(
    ("read", "size", "content"),
    [
        (read_orders, "amount", b"instrument,date,side,amount,start\nA,2024-01-12,buy,100,09:30\nB,2024-01-16,S,5,\n"),
        (read_fills, "quantity", b"symbol,time,side,qty,px\nA,2024-01-12 09:31,B,100,10.5\nB,2024-01-16 10:00,S,5,9\n"),
        (read_splits, "ratio", b"instrument,date,ratio\nA,2024-01-12,7:1\nB,2024-01-16,0.1\n"),
    ],
    ids=["orders", "fills", "splits"],
)
@seeded
@given(st.data())
def test_other_damaged_tables_give_sound_rows_or_our_own_error(folder, read, size, content, data):
    with suppress(DataError), warnings.catch_warnings(action="ignore", category=UserWarning):
        rows = read(save(folder / "table.csv", data.draw(damaged(content))), ReadHints())
        assert rows[size].between(0, float("inf"), inclusive="neither").all()
