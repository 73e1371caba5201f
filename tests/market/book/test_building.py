"""The rules for odd books, the store, and the orders that are drawn or placed."""

import json
import pickle
import shutil
import warnings
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from gym_exec import read_book
from gym_exec.errors import ArgumentError, DataError
from gym_exec.evaluation.trained_with import TrainedWith
from gym_exec.market.book.options import BookOptions
from gym_exec.market.book.summary import check_book
from gym_exec.market.orders.on_books import draw_orders, place_orders, select_split, time_text
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.read import limits
from gym_exec.market.read.hints import ReadHints
from tests.book.support import build_store, order
from tests.market.book.support import built, count_in_notes, messages, quote, touch

BIDS, ASKS = {10.0: 500, 9.9: 600}, {10.1: 700, 10.2: 800}
SELLER, BUYER, OFF_BOOK = -1, 1, 2  # as the store's format has them
STORE_V1, STORE_V2 = (Path(__file__).parent / f"store-v{version}" for version in (1, 2))


def steady(seconds, days=1):
    """100 shares trade every 10 s."""
    return [quote(86400 * day + second, BIDS, ASKS, (10.1, 100)) for day in range(days) for second in seconds]


def store_of(table, out):
    return built(build_store(table, out))


def drawn(book, window_s=600, **options):
    schedule = BookOptions.from_kwargs(**options).schedule(book.days["date"].tolist())
    return draw_orders(book, schedule, window_s, (0.1, 0.1), np.zeros(len(book.instruments)))[0]


def test_each_odd_book_has_its_rule_and_its_count(tmp_path):
    crossed = {10.1: 100}, {10.1: 100}
    rows = [
        quote(0, BIDS, ASKS, (10.0, 900)),  # the opening auction
        quote(1, {}, {}, (10.1, 700)),  # an early leg of a sweep
        quote(1, BIDS, {10.2: 700}, (10.2, 100)),
        quote(2, *crossed),  # for a moment
        quote(4, *crossed, (10.1, 100)),  # for long
        quote(5, {0: 300, 10.2: 200}, {}),  # at the upper limit, behind market orders
        quote(6, {10.2: 400}, {}, (10.2, 100)),
        quote(5.5, BIDS, ASKS),  # stamped a little early
        quote(400, BIDS, ASKS),
    ]
    book = store_of(pd.DataFrame(rows), tmp_path / "store")
    usual, swept = [10, 500, 10.1, 700], [10, 500, 10.2, 700]
    expected = [usual, usual, swept, swept, *[[0, 0, 0, 0]] * 2, [10.2, 500, 0, 0], [10.2, 400, 0, 0], usual, usual]
    assert touch(read_book(tmp_path / "store")) == expected
    assert book.events["taker"].tolist() == [OFF_BOOK, BUYER, BUYER, 0, 0, OFF_BOOK, 0, SELLER, 0, 0]
    counts = {"early legs": 1, "Crossed or": 1, "no trading": 1, "one side": 2, "price 0": 1, "backward": 1, "Gaps": 1}
    assert {words: count_in_notes(book, words) for words in counts} == counts
    assert (book.volumes.sum(), len(book.stretches), book.days["lot"][0]) == (900, 2, 100)


def test_the_tick_above_a_step_in_the_table_is_the_larger_one():
    below = quote(0, {49.9: 1, 49.85: 1}, {49.95: 1, 50.0: 1, 50.1: 1})
    book = built([below, quote(1, {50.0: 1, 49.95: 1}, {50.1: 1, 50.2: 1, 50.3: 1})])
    assert (book.events["tick"] * book.days["price_unit"][0]).tolist() == [0.05, 0.1]


def test_swapped_sides_are_refused():
    with pytest.raises(DataError, match="empty or crossed"):
        built([quote(0, {10.1: 1}, {10.0: 1})])


def by_order_day():
    rng, rows, resting = np.random.default_rng(0), [], []
    for second in range(120):
        if resting and rng.random() < 0.4:
            rows.append((second, rng.choice(["cancel", "fill"]), *resting.pop(rng.integers(len(resting)))))
        else:
            side = rng.choice([-1, 1])
            resting.append((second, side, 10 - side * rng.integers(1, 5) / 10, rng.integers(1, 9)))
            rows.append((second, "add", *resting[-1]))
    return messages(*rows)


def test_a_store_holds_what_memory_does_however_the_rows_are_cut(tmp_path, monkeypatch):
    whole = built(by_order_day())
    monkeypatch.setattr(limits, "BATCH_ROWS", 7)
    stored = store_of(by_order_day(), tmp_path / "store")
    for name in ("days", "stretches", "volumes", "events", "levels", "removals"):
        np.testing.assert_array_equal(getattr(stored, name), getattr(whole, name))
    assert stored.is_by_order
    assert len(pickle.dumps(stored)) < 1000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(stored)).levels, whole.levels)


def test_an_env_too_is_told_what_went_unused(tmp_path):
    pd.DataFrame(steady(range(0, 60, 10))).to_csv(tmp_path / "book.csv", index=False)
    (tmp_path / "trades.csv").write_text("instrument,datetime,price,size\nX,2024-03-05 10:00:01,10.1,100\n")
    with pytest.warns(UserWarning, match="Days left out because they have trades but no quotes: 1"):
        built(tmp_path)
    with pytest.raises(ArgumentError, match="bar_seconds makes trades into bars"):
        built(tmp_path, bar_seconds=60)


def test_a_warning_depends_on_what_was_left_out_and_not_on_the_files_name(tmp_path):
    rows = [quote(1, BIDS, ASKS), quote(0.5, BIDS, ASKS)]  # the note on the early stamp names the file
    pd.DataFrame(rows).to_csv(file := tmp_path / "auctions left out.csv", index=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert len(read_book(file)) == 2


def test_every_kind_of_omission_is_a_warning(tmp_path):
    rows = pd.DataFrame(steady(range(0, 60, 10)))
    rows.to_csv(tmp_path / "deep.csv", index=False)
    rows.iloc[:, :8].to_csv(tmp_path / "touch.csv", index=False)
    with pytest.warns(UserWarning, match="Tables passed over because a fuller one"):
        read_book(tmp_path)
    with pytest.warns(UserWarning, match="Levels left out because their price is out of all proportion: 1"):
        built([*steady(range(0, 60, 10)), quote(60, BIDS, ASKS | {1e12: 100})])
    with pytest.warns(UserWarning, match="Trades left out for want of a price: 5"):
        read_book(rows.drop(columns="size").assign(price=0.0, volume=range(100, 700, 100)))


def test_version_1_opens():
    book = built(STORE_V1)
    assert (book.instruments, book.timezone, book.is_by_order) == (("X",), "Asia/Tokyo", True)
    assert touch(read_book(STORE_V1)) == [[10, 5, 0, 0], [10, 5, 10.1, 7], [10, 3, 10.1, 7], [10, 3, 10.1, 6]]
    assert (book.volumes[0, 600], book.removals[3].item()) == (2, (1, -101, 1, 0))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("levels.bin", lambda data: data[:-1], "cut off or damaged"),
        ("events.bin", lambda data: data[:9] + b"\x07" + data[10:], "checksum has changed"),
        ("book-store.json", lambda data: data[:50], "is damaged"),
        ("book-store.json", lambda data: json.dumps(json.loads(data) | {"depth": 1}).encode(), "does not describe"),
        ("book-store.json", lambda data: json.dumps(json.loads(data) | {"format_version": 3}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_store_is_refused(tmp_path, file, change, message):
    store = shutil.copytree(STORE_V1, tmp_path / "store")
    (store / file).write_bytes(change((store / file).read_bytes()))
    with pytest.raises(DataError, match=message):
        built(store)


def test_version_2_opens_and_has_the_fingerprint_of_version_1():
    book = built(STORE_V2)
    assert touch(read_book(STORE_V2)) == [[10, 5, 0, 0], [10, 5, 10.1, 7], [10, 3, 10.1, 7], [10, 3, 10.1, 6]]
    assert book.fingerprint == built(STORE_V1).fingerprint == "bc91cfc3efbb3cab"


@pytest.mark.parametrize("file", sorted(path.name for path in STORE_V2.iterdir()))
def test_a_flipped_bit_in_any_file_of_a_large_store_is_found_before_an_episode(tmp_path, monkeypatch, file):
    monkeypatch.setattr("gym_exec.market.store.CHECKED_AT_ONCE_BYTES", 0)
    rows = [
        (0, "add", 1, "buy", 10.0, 5),
        *((second / 50, "add", 2 + second, "sell", 10.1, 1) for second in range(3000)),
    ]
    store_of(messages(*rows), tmp_path / "store")
    data = bytearray((tmp_path / "store" / file).read_bytes())
    data[data.index(b'"X"') + 1 if "json" in file else len(data) // 2] ^= 1
    (tmp_path / "store" / file).write_bytes(data)
    with pytest.raises(DataError, match="is damaged"), warnings.catch_warnings(action="ignore"):
        gym.make("ExecBook-v0", book=str(tmp_path / "store"), orders=[order(1, start=1)]).reset(seed=0)


def test_orders_are_not_drawn_from_a_damaged_block(tmp_path, monkeypatch):
    monkeypatch.setattr("gym_exec.market.store.CHECKED_AT_ONCE_BYTES", 0)
    store_of(pd.DataFrame(steady(range(0, 1800, 10))), tmp_path / "store")
    with (tmp_path / "store/levels.bin").open("r+b") as stream:
        stream.write(b"\xff")
    with pytest.raises(DataError, match="block 0 of its events"):
        drawn(built(tmp_path / "store"))


def test_a_run_knows_other_data_by_any_one_size_and_an_earlier_run_by_what_it_recorded(tmp_path):
    table = pd.DataFrame(steady(range(0, 1800, 2)))
    other = table.assign(ask_size_2=table["ask_size_2"].mask(table.index == 601, 900))
    sources = table, str(build_store(table, tmp_path / "store")), other
    facts, stored, changed = (gym.make("ExecBook-v0", book=book).unwrapped.problem.data_facts for book in sources)
    assert [TrainedWith(data=facts).has_other_data(now) for now in (stored, changed)] == [False, True]
    assert not TrainedWith(data={"fingerprint": facts["fingerprint"]}).has_other_data(stored)


def test_a_store_refuses_what_it_can_no_longer_apply_and_a_failed_build_leaves_nothing(tmp_path):
    with pytest.raises(ArgumentError, match="built with timezone='Asia/Tokyo'"):
        built(STORE_V1, timezone="UTC")
    assert len(built(STORE_V1, hours="09:00-11:30", calendar="XTKS").events) == 4
    with pytest.raises(DataError):
        store_of(pd.DataFrame([quote(0, {10.1: 1}, {10.0: 1})]), tmp_path / "store")
    assert not list(tmp_path.iterdir())


def test_drawn_orders_are_sized_from_earlier_days_and_keep_to_the_hours_and_out_of_gaps():
    table = pd.DataFrame(steady([*range(0, 1800, 10), *range(3600, 5400, 10)], days=3))
    table.loc[table["datetime"] > "2024-03-06", "size"] *= 7
    book = built(table)
    orders = drawn(book)
    last_day = orders[orders["row"] == 2]
    assert set(last_day["amount"]) == {600}
    assert last_day["side"].sum() == 0
    starts = {time_text(start)[:4] for start in last_day["start"]}
    assert starts == {"10:0", "10:1", "11:0", "11:1"}
    assert "10:17" < max(map(time_text, drawn(book, hours="10:05-10:20")["end"])) <= "10:20:00"
    assert [set(select_split(book, orders, split)["row"]) for split in ("train", "valid", "test")] == [{0}, {1}, {2}]


def test_a_single_day_is_sized_from_its_own_past_and_serves_every_split():
    book = built(steady(range(0, 1800, 10)))
    orders = drawn(book)
    assert set(orders["amount"]) <= {500, 600}
    assert len(select_split(book, orders, "test")) == len(orders) > 0
    with pytest.raises(DataError, match=r"longest stretch of trading lasts 1,780 s\. Shorten window_s"):
        drawn(book, 3600)
    with pytest.raises(DataError, match="quotes but no trades"):
        drawn(built([quote(second, BIDS, ASKS) for second in range(0, 1800, 10)]))


def test_a_night_session_belongs_to_the_date_on_which_it_ends():
    book = built(steady(range(13 * 3600, 15 * 3600, 10)), hours="18:00-17:00")
    assert book.days["date"].astype("datetime64[D]").astype(str).tolist() == ["2024-03-05"]
    table = read_orders(
        [{"instrument": "X", "date": "2024-03-05", "side": "buy", "amount": 1, "start": "23:58"}], ReadHints()
    )
    (order,) = place_orders(book, table, 600, Counter())
    assert np.array([order["start"], order["end"]], "M8[us]").astype("M8[m]").astype(str).tolist() == [
        "2024-03-04T23:58",
        "2024-03-05T00:08",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instrument": "Y"}, "no book for instrument 'Y'"),
        ({"date": "2024-03-05"}, "no book on 2024-03-05"),
        ({"end": "11:00"}, "does not cover 10:01:30-11:00:00 without a gap"),
        ({"end": "10:01"}, "ends at 10:01:00, but starts at 10:01:30"),
        ({"on_close": True}, "no rule for an order's on_close"),
    ],
)
def test_an_order_that_does_not_fit_is_refused(change, message):
    order = {"instrument": "X", "date": "2024-03-04", "side": "buy", "amount": 100, "start": "10:01:30"}
    with pytest.raises(DataError, match=message):
        place_orders(built(steady(range(0, 900, 10))), read_orders([order | change], ReadHints()), 600, Counter())


def test_the_check_holds_orders_to_the_hours_as_the_env_does(tmp_path):
    pd.DataFrame(steady(range(0, 1800, 10))).to_csv(book := tmp_path / "book.csv", index=False)
    pd.DataFrame([order(100, start=60), order(100, start=1200)]).to_csv(orders := tmp_path / "orders.csv", index=False)
    for given, count in (({}, 2), ({"hours": "10:00-10:15"}, 1)):
        *_, page = check_book(str(book), given | {"on_bad_rows": "drop"}, str(orders), progress=False)
        assert f"Orders that fit the book: {count}." in page


@pytest.mark.parametrize(("name", "least", "most"), [("synthetic", 0.3, 1), ("synthetic:no_signal", -0.05, 0.05)])
def test_the_built_in_signal_can_be_turned_off(name, least, most):
    table = read_book(name).query("instrument == 'BOOK_A'")
    imbalance = (table["bid_size_1"] - table["ask_size_1"]) / (table["bid_size_1"] + table["ask_size_1"])
    move = table["bid_price_1"].diff().shift(-1).fillna(0)
    assert least < np.corrcoef(imbalance[move != 0], move[move != 0])[0, 1] < most


@pytest.mark.parametrize("batch_rows", [2, 1000])
def test_the_event_for_a_lapsed_book_keeps_volumes_and_places_in_the_queue(monkeypatch, batch_rows):
    monkeypatch.setattr("gym_exec.market.read.limits.BATCH_ROWS", batch_rows)
    opening = [(0, "add", 1, "buy", 100, 5), (0, "add", 2, "sell", 101, 5)]
    crossed = [(1, "add", 3, "buy", 102, 1), (9, "cancel", 3, "buy", 102, 1)]
    later = [(10, "add", 4, "buy", 100, 7), (70, "fill", 1, "buy", 100, 5), (71, "cancel", 4, "buy", 100, 7)]
    book = built(messages(*opening, *crossed, *later))
    assert book.levels["size"].any(axis=(1, 2)).tolist() == [True, True, True, False, True, True, True, True]
    assert book.removals["joined"][[4, 6, 7]].tolist() == [2, 0, 5]
    assert book.volumes[0, 600:602].tolist() == [0, 5]
