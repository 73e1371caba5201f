"""``gym-exec data``."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from gym_exec.cli import main
from gym_exec.market.bars import summary
from tests.market.book.support import quote
from tests.market.support import WEEK, at, make_bars, play


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["gym-exec", "data", *command.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


def test_demo_check_build_and_play(run):
    assert run("demo")[0] == run("demo")[0] == 0
    status, checked, _ = run("check demo/bars.csv --calendar XNYS --orders demo/orders.csv")
    assert status == 0
    assert "3: SYN00, SYN01, SYN02" in checked
    assert "orders       57:" in checked

    status, built, progress = run("build demo/bars.csv --calendar XNYS --out store --progress")
    assert status == 0
    assert "writing: 100%" in progress
    described = run("check store")[1]
    assert checked.startswith(described)
    assert built.startswith(described)
    assert play("store", orders="demo/orders.csv")[1] == play("demo/bars.csv", orders="demo/orders.csv")[1]

    fills, orders = pd.read_csv("demo/fills.csv"), pd.read_csv("demo/orders.csv")
    assert fills.groupby("order_id")["quantity"].sum().tolist() == orders["amount"].tolist()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_build_shows_its_progress_only_on_a_terminal(run, monkeypatch, is_terminal):
    make_bars().to_csv("bars.csv", index=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    status, _, progress = run("build bars.csv --out store")
    assert (status, bool(progress)) == (0, is_terminal)


def test_demo_keeps_a_users_file(run):
    Path("orders.csv").write_text("mine")
    assert run("demo --out .")[0] == 2
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("orders.csv", "mine")]


@pytest.mark.parametrize("is_large", [False, True])
def test_check_says_what_was_understood_dropped_and_filled(run, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(summary, "_IN_MEMORY_BYTES", 0)
    bars = make_bars(sessions=[("09:00", 420)], label="end").rename(columns={"close": "Last"})
    bars.loc[at(bars, "12:00", "12:02", WEEK[1]), "volume"] = -1
    bars.to_csv("bars.csv", index=False)
    status, out, error = run("check bars.csv")
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert "bars.csv, line 601: volume '-1.0' is negative" in error

    status, out, _ = run("check bars.csv --calendar XNYS --set on_bad_rows=drop --set bar_label=end")
    assert status == 0
    for fact in (
        *("close = Last", "America/New_York", "09:30-16:00", "390 a day of 60 s, stamped at their end", "1: A"),
        *("5, 2024-01-08 to 2024-01-12", "3 rows dropped: volume is negative", "150 rows dropped outside", "3 empty"),
    ):
        assert fact in out


def test_check_counts_a_books_orders_in_the_words_of_bars(run):
    quotes = [quote(second, {10.0: 5}, {10.1: 7}, (10.1, 1)) for second in range(0, 900, 10)]
    pd.DataFrame(quotes).to_csv("book.csv", index=False)
    order = {"instrument": "X", "date": "2024-03-04", "side": "buy", "amount": 5}
    pd.DataFrame(order | {"start": ["09:59:30", "14:00", "15:00"]}).to_csv("orders.csv", index=False)
    status, out, _ = run("check book.csv --orders orders.csv --set on_bad_rows=drop")
    assert status == 0
    assert out.splitlines()[-3:] == [
        "Orders that fit the book: 1.",
        "- 1 order delayed by up to a minute, until the session's first book",
        "- 2 orders dropped for not fitting the book",
    ]


def test_check_names_the_vendor_of_bars_that_it_then_refuses(run):
    Path("DAT_ASCII_EURUSD_M1_2024.csv").write_text("20240108 000000;1.1;1.2;1.0;1.1;0\n20240108 000100;1;1;1;1;0\n")
    status, out, error = run("check DAT_ASCII_EURUSD_M1_2024.csv")
    assert (status, "HistData layout" in out, "no volume" in error) == (2, True, True)


def test_names_that_the_terminal_cannot_show(run):
    make_bars(name="平安").to_csv("bars.csv", index=False)
    sys.stdout.reconfigure(encoding="ascii", errors="strict")
    assert r"\u5e73\u5b89" in run("check bars.csv")[1]


def test_hints_can_be_pasted_from_an_error(run):
    make_bars().drop(columns="instrument").rename(columns={"close": "Schluss"}).to_csv("bars.csv", index=False)
    assert "columns={'close': ...}" in run("check bars.csv")[2]
    assert "1: 600000" in run("check bars.csv --set columns={'close':'Schluss'} --set instrument=600000")[1]
    assert "Did you mean 'hours'" in run("check bars.csv --set hour=10:00-11:00")[2]
