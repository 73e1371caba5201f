"""With the exact queue, an order that stands just ahead of a recorded one gets that order's recorded fills."""

import numpy as np
import pandas as pd
import pytest

from gym_exec.book.envs.batch import Venue, blank_slots
from gym_exec.book.envs.settings import BookSettings
from gym_exec.book.kernel.exchange import join_queue, replay
from gym_exec.book.kernel.records import FILLED_AT_REST, Slot
from gym_exec.book.problem import ExecBookProblem
from tests.book.support import REST, random_orders
from tests.market.book.support import built

SSE, ES = "sse_600519.parquet", "esh4-glbx-mdp3-20231225.mbo.dbn.zst"


def compare(book, messages, most=1500):
    """``messages`` name their events. Returns how many recorded orders filled, and from how many ours differ."""
    settings = BookSettings(queue="exact")
    feed, rules, day = Venue(book, settings).feed, settings.kernel_rules()[0], book.days[0]
    is_open = (book.levels["size"][:, :, 0] > 0).all(axis=1)
    lives = messages[~messages["order_id"].isin(messages["order_id"][messages["action"] == "other"])]
    adds = lives[lives["action"] == "add"]
    adds = adds[
        is_open[adds["event"] - 1]
        & (adds["event"] > 0)
        & adds["order_id"].isin(lives["order_id"][lives["action"] != "add"])
    ]
    by_order, n_filled, n_differing = lives.groupby("order_id").indices, 0, 0
    for add in adds.iloc[:: -(-len(adds) // most)].itertuples():
        life = lives.iloc[by_order[add.order_id]]
        slots = blank_slots(1, n_entries=1000)
        slot = Slot(*(array[0] for array in slots[:6]))
        # It is followed up to its last event and no further, since others may trade in the same microsecond.
        slot.order["end_event"], slot.order["depth"] = life["event"].max() + 1, day["depth"]
        slot.order["side"], slot.order["lot"], slot.episode["event"] = add.side, 1, add.event - 1
        join_queue(feed, slot, 1, add.side * round(add.price / day["price_unit"]) * 1.0, add.size / day["size_unit"])
        if np.isinf(slot.episode["level"]):  # it is deeper than the levels that are kept
            continue
        replay(feed, rules, slot, 2**62)
        entries = slot.journal[: slot.episode["n_entries"]]
        entries, real = entries[entries["kind"] == FILLED_AT_REST], life[life["action"] == "fill"]
        ours = pd.Series(entries["size"] * day["size_unit"]).groupby(entries["time"]).sum()
        theirs = real["size"].groupby(book.events["time"][real["event"]]).sum()
        n_filled, n_differing = n_filled + bool(len(real)), n_differing + (ours.to_dict() != theirs.to_dict())
    return n_filled, n_differing


def with_lapses(book, messages):
    """The book has an event of its own where an auction has stayed crossed for a second, so later ones move on."""
    is_empty = ~(book.levels["size"][:, :, 0] > 0).any(axis=1)
    of_messages = np.delete(np.arange(len(is_empty)), np.flatnonzero(is_empty[1:] & ~is_empty[:-1]) + 1)
    assert len(of_messages) == messages["event"].max() + 1
    return messages.assign(event=of_messages[messages["event"]])


def test_orders_of_a_matching_engine_get_their_fills():
    messages = random_orders(0, seconds=300)
    n_filled, n_differing = compare(built(messages), messages.assign(event=range(len(messages))))
    assert (n_filled > 100, n_differing) == (True, 0)


@pytest.mark.slow
def test_orders_in_shanghai_get_their_real_fills(real_data):
    messages = pd.read_parquet(file := real_data / "books/by_order" / SSE)
    messages = messages.assign(event=range(len(messages)), side=np.where(messages["side"] == "buy", 1, -1))
    is_auction = (messages["action"] == "auction") | (messages["datetime"] < "2023-02-07 09:30")
    messages.loc[is_auction | (messages["datetime"] >= "2023-02-07 14:57"), "action"] = "other"
    n_filled, n_differing = compare(book := built(file), with_lapses(book, messages))
    assert (n_filled > 500, n_differing) == (True, 0)


@pytest.mark.slow
def test_orders_in_futures_get_their_real_fills(real_data):
    dbn, arrow = pytest.importorskip("databento_dbn"), pytest.importorskip("pyarrow")
    decoder = dbn.DBNDecoder()
    decoder.write(arrow.CompressedInputStream(file := real_data / "books/by_order" / ES, "zstd").read())
    rows = [
        (str(r.action), r.order_id, str(r.side), r.price / 1e9, r.size, r.flags & 32, r.ts_event)
        for r in decoder.decode()[1:]
    ]
    messages = pd.DataFrame(rows, columns=["action", "order_id", "side", "price", "size", "in_snapshot", "time"])
    is_event = messages["in_snapshot"].shift(-1, fill_value=0) == 0  # a snapshot is one event
    messages = messages.assign(event=is_event.cumsum() - 1, side=np.where(messages["side"] == "B", 1, -1))
    opens = messages.index[messages["action"] == "T"][1]
    # Ours is never modified and hides nothing. Nor does it arrive or leave in the middle of a match, as does the rest
    # of a taking order, or one that the exchange cancels lest it trade with its own firm.
    action, by_order = messages["action"], messages.groupby("order_id")
    is_modified = (action == "M") | (messages["price"] != by_order["price"].transform("first"))
    is_hidden = (action == "F") & (
        messages["size"].where(action == "F", 0).groupby(messages["order_id"]).cumsum()
        > by_order["size"].transform("first")
    )
    is_in_a_match = messages["time"].isin(messages["time"][action == "T"])
    follows_its_fill = by_order["action"].shift() == "F"
    is_prevented = (
        (action == "C") & ~follows_its_fill & messages["time"].isin(messages["time"][action.isin(["T", "A"])])
    )
    is_left_out = is_modified | is_hidden | is_prevented | ((action == "A") & is_in_a_match) | (messages.index < opens)
    messages["action"] = messages["action"].map({"A": "add", "C": "cancel", "F": "fill"}).mask(is_left_out, "other")
    n_filled, n_differing = compare(book := built(file), with_lapses(book, messages).dropna(), most=2500)
    assert (n_filled > 500, n_differing) == (True, 0)


@pytest.mark.parametrize("name", [SSE, ES])
def test_the_default_queue_fills_a_little_less_often_than_the_exact_one(real_data, name):
    if name == ES:
        pytest.importorskip("databento_dbn")
    problem = ExecBookProblem.from_kwargs(book=real_data / "books/by_order" / name, window_s=30, step_s=30, band=None)
    orders, rates = problem.select("all"), []
    orders["amount"] = orders["lot"]
    for queue in ("behind", "exact"):
        batch = problem.varied(queue=queue).batch(len(orders), orders)
        batch.begin(np.arange(len(orders)), orders)
        batch.step(np.full(len(orders), float(REST)))
        rates.append(batch.figures()["passive"].mean())
    assert 0 < rates[1] - rates[0] < 0.02
