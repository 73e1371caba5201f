"""However a table of bars was saved, it reads the same."""

import bz2
import gzip
import lzma
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from gym_exec import read_bars
from gym_exec.market.read import limits
from tests.market.read.support import COLUMNS, CSV, ROWS, as_rows, save, table
from tests.market.vendors.support import zipped

HEADER, BODY = CSV.split("\n", 1)
CHINESE = "股票代码,交易时间,开盘价,最高价,最低价,收盘价,成交量\n" + BODY


def grouped(separator, thousands, point):
    def number(value):
        return f'"{value:,}"'.translate({ord(","): thousands, ord("."): point})

    return "\n".join(separator.join(row) for row in [COLUMNS, *([*r[:2], *map(number, r[2:])] for r in ROWS)])


VENUES = "\t" + ",".join(["XNYS", "ARCX", "BATS"] * 4) + "\n"
TEXTS = {
    "clean": CSV,
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-be"),
    "chinese": CHINESE,
    "gbk": CHINESE.encode("gbk"),
    "windows-1252 title": ("Cours de la société\n" + CSV).encode("cp1252"),
    "shift-jis": ("code,datetime,始値,高値,安値,終値,出来高\n" + BODY).encode("shift_jis"),
    "big5": ("股票代號,時間戳,開盤價,最高價,最低價,收盤價,成交量\n" + BODY).encode("big5"),
    "spaces": re.sub(r"(?<=\d) ", "T", CSV).replace(",", "   "),
    "spaces under a title with a comma": "Bars, by minute\n" + re.sub(r"(?<=\d) ", "T", CSV).replace(",", " "),
    "tabs and thousands": grouped("\t", ",", ".").replace('"', ""),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "pipes": CSV.replace(",", "|"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "thousands": grouped(",", ",", "."),
    "german thousands": grouped(";", ".", ","),
    "french thousands": grouped(";", "\u202f", ","),
    "swiss thousands": grouped(";", "'", "."),
    "dollars": re.sub(r",(\d+\.)", r",$\1", CSV),
    "title rows": "Minute bars\nExported 2024-02-01, 10:00\n\n" + CSV,
    "blank rows": CSV.replace("\n", "\n\n,,,,,,\n"),
    "stray spaces": CSV.replace(",", " , "),
    "trailing commas": CSV.replace("\n", ",\n"),
    "footer": CSV + "Total,,,,,,1551600\n# end\n",
    "two files joined": CSV + CSV,
    "newest first": "\n".join([HEADER, *reversed(BODY.splitlines())]),
    "no header": BODY,
    "synonyms": "<TICKER>,TimeStamp,Open Price,HI,$low,Last,Vol.\n" + BODY,
    "a name wrapped in its cell": CSV.replace("volume", '"Volume\n(shares)"', 1),
    "tabs, and commas in a cell": f"{HEADER},venues\n".replace(",", "\t")
    + BODY.replace(",", "\t").replace("\n", VENUES),
    "unit row": f"{HEADER}\n,,USD,USD,USD,USD,shares\n{BODY}",
    "guarded tickers": CSV.replace("000001", '="000001"'),
    "index column": table().to_csv(),
    "columns reversed": table()[COLUMNS[::-1]].to_csv(index=False),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text(tmp_path, form):
    assert as_rows(read_bars(save(tmp_path / "bars.csv", TEXTS[form]))) == ROWS


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "gbk") for name in ("万科A", "五粮液")),
        *((name, "cp1252") for name in ("Nestlé", "AÇÃO", "AÇÚCAR", "MÜNCHENER RÜCK")),
        ("トヨタ", "shift_jis"),
    ],
)
def test_one_name_shows_the_encoding(tmp_path, name, encoding):
    bars = read_bars(save(tmp_path / "bars.csv", CSV.replace("NA", name).encode(encoding)))
    assert set(bars["instrument"]) == {"000001", name}


def test_the_encoding_may_show_only_late_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BLOCK_BYTES", 100_000)
    stamps = pd.date_range("2024-01-16", periods=500, freq="min").astype(str)
    lines = ["symbol,datetime,close,volume,note", *(f"A,{stamp},10,5,{'x' * 500}" for stamp in stamps)]
    content = "\n".join([*lines, "平安银行,2024-01-16 09:30:00,10,5,"]).encode("gbk")
    assert set(read_bars(save(tmp_path / "bars.csv", content))["instrument"]) == {"A", "平安银行"}


def test_any_other_encoding_is_given_as_a_hint(tmp_path):
    assert as_rows(read_bars(save(tmp_path / "bars.csv", CSV.encode("utf-32")), encoding="utf-32")) == ROWS


def test_a_clean_file_loads_no_library_that_guesses(tmp_path):
    path = save(tmp_path / "bars.csv", CHINESE)
    code = f"import sys, gym_exec; gym_exec.read_bars({str(path)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"chardet", "clevercsv"} & set(loaded)


WRITERS = {
    "bars.parquet": lambda frame, path: frame.to_parquet(path),
    "indexed.parquet": lambda frame, path: frame.set_index(["datetime", "instrument"]).to_parquet(path),
    "bars.feather": lambda frame, path: frame.to_feather(path),
    "bars.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "bars.json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso", indent=1),
    "columns.json": lambda frame, path: frame.to_json(path, date_format="iso"),
    "bars.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "bars.pkl": lambda frame, path: frame.set_index(["instrument", "datetime"]).to_pickle(path),
    "bars.csv.zip": lambda frame, path: frame.to_csv(path, index=False),
    "bars.csv.tar.gz": lambda frame, path: frame.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](table(), tmp_path / name)
    assert as_rows(read_bars(tmp_path / name)) == ROWS


def test_a_dataframe_is_left_as_it_was():
    given = table().iloc[::-1]
    assert as_rows(read_bars(given)) == ROWS
    pd.testing.assert_frame_equal(given, table().iloc[::-1])


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_instruments_side_by_side(tmp_path, form):
    wide = table().pivot(index="datetime", columns="instrument").rename_axis(columns=["Price", "Ticker"])
    assert as_rows(read_bars(wide if form == "frame" else save(tmp_path / "wide.csv", wide.to_csv()))) == ROWS


@pytest.mark.parametrize(
    "pattern", ["{name}/{day:%Y-%m-%d}.csv", "{day:%Y%m%d}/{name}_1min.csv", "symbol={name}/date={day:%Y-%m-%d}/0.csv"]
)
@pytest.mark.parametrize("packed", [False, True])
def test_the_instrument_and_the_date_only_in_the_path(tmp_path, pattern, packed):
    folder, frame = tmp_path / "data", table()
    for (name, day), rows in frame.groupby(["instrument", frame["datetime"].dt.date]):
        times = rows.assign(time=rows["datetime"].dt.time).drop(columns=["instrument", "datetime"])
        save(folder / pattern.format(name=name, day=day), times.to_csv(index=False))
    save(folder / "README.txt", "Not data.")
    save(folder / ".DS_Store", b"\0\1")
    assert as_rows(read_bars(shutil.make_archive(folder, "zip", folder) if packed else folder)) == ROWS


def test_a_glob_and_a_list(tmp_path):
    lines = BODY.splitlines()
    paths = [save(tmp_path / f"{n}.csv", "\n".join([HEADER, *lines[n::2]])) for n in (0, 1)]
    assert as_rows(read_bars(str(tmp_path / "*.csv"))) == as_rows(read_bars(paths)) == ROWS


def test_leans_prices_are_scaled_only_under_its_own_path(tmp_path):
    line = "34200000,1871500,1874200,1871000,1873000,250\n"
    folder = tmp_path / "equity/usa/minute/aapl"
    zipped(folder / "20240116_trade.zip", "20240116_aapl_minute_trade.csv", line)
    expected = [("AAPL", "2024-01-16 09:30:00", 187.15, 187.42, 187.1, 187.3, 250)]
    assert as_rows(read_bars(folder)) == expected

    moved = save(tmp_path / "20240116_aapl_minute_trade.csv", line)
    with pytest.raises(ValueError, match="price_scale="):
        read_bars(moved)
    assert as_rows(read_bars(moved, price_scale=10_000)) == expected


def test_unusual_names_are_mapped_by_a_hint(tmp_path):
    path = save(tmp_path / "bars.csv", CSV.replace("close", "Schluss"))
    with pytest.raises(ValueError, match=r"no close column.*columns="):
        read_bars(path)
    assert as_rows(read_bars(path, columns={"close": "Schluss"})) == ROWS
