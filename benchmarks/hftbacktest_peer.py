"""The hftbacktest side of book_speed.py, which runs this in hftbacktest's own venv and asks it things on stdin."""

import json
import sys
import time

import hftbacktest as hft
import numpy as np

STEP_NS = 15 * 10**9


def events_of(day):
    """A row's trade, and then the levels that it changed. Levels that fall out of sight stay as they were."""
    rows, known, both = [], ({}, {}), hft.EXCH_EVENT | hft.LOCAL_EVENT
    columns = (day[name].tolist() for name in ("time", "price", "size", "taker", "levels"))
    for us, price, size, taker, levels in zip(*columns, strict=True):
        changes = []
        if size and abs(taker) == 1:
            changes.append((hft.TRADE_EVENT | (hft.BUY_EVENT if taker > 0 else hft.SELL_EVENT), price, size))
        removals, updates = [], []
        for side, sign, flag in ((0, 1, hft.BUY_EVENT), (1, -1, hft.SELL_EVENT)):
            shown = {at: held for at, held in levels[side] if held}
            worst = sign * list(shown)[-1] if len(shown) == len(levels[side]) else -np.inf
            for at in [at for at in known[side] if at not in shown and sign * at > worst]:
                del known[side][at]
                removals.append((hft.DEPTH_EVENT | flag, at, 0))
            updates += [(hft.DEPTH_EVENT | flag, at, held) for at, held in shown.items() if known[side].get(at) != held]
            known[side].update(shown)
        rows += [(kind | both, us * 1000, us * 1000, *rest, 0, 0, 0) for kind, *rest in changes + removals + updates]
    return np.array(rows, hft.event_dtype)


def backtest(events, tick, lot):
    asset = hft.BacktestAsset().data([events]).linear_asset(1.0).constant_order_latency(0, 0)
    asset = asset.risk_adverse_queue_model().no_partial_fill_exchange().trading_value_fee_model(0, 0)
    bot = hft.HashMapMarketDepthBacktest([asset.tick_size(tick).lot_size(lot)])
    bot.elapse(1)
    return bot


def fill_times(events, tick, lot, orders):
    """For one-lot orders at the touch, in order of time: when each filled, in microseconds, or 0."""
    bot, times = backtest(events, tick, lot), []
    for number, (start, end, side) in enumerate(orders, 1):
        bot.elapse(start * 1000 + 500 - bot.current_timestamp)
        depth = bot.depth(0)
        submit, price = (bot.submit_buy_order, depth.best_bid) if side > 0 else (bot.submit_sell_order, depth.best_ask)
        submit(0, number, price, lot, hft.GTC, hft.LIMIT, True)
        bot.elapse(end * 1000 + 500 - bot.current_timestamp)
        order = bot.orders(0).get(number)
        times.append(order.exch_timestamp // 1000 if order.status == hft.FILLED else 0)
        if order.cancellable:
            bot.cancel(0, number, True)
        bot.clear_inactive_orders(0)
    bot.close()
    return times


def steps_per_second(events, tick, lot, seconds):
    """A peg's step from Python: let 15 s pass, read the touch, and move the order if it is not there."""
    steps, spent = 0, 0.0
    while spent < seconds:
        bot, number, resting_at = backtest(events, tick, lot), 0, None
        depth, orders, started = bot.depth(0), bot.orders(0), time.process_time()
        while bot.elapse(STEP_NS) == 0:
            bid, order = depth.best_bid, orders.get(number)
            is_resting = order is not None and order.cancellable
            if bid != resting_at or not is_resting:
                if is_resting:
                    bot.cancel(0, number, False)
                number, resting_at = number + 1, bid
                bot.submit_buy_order(0, number, bid, lot, hft.GTC, hft.LIMIT, False)
                bot.clear_inactive_orders(0)
            steps += 1
        spent += time.process_time() - started
        bot.close()
    return steps / spent


if __name__ == "__main__":
    days = {}
    for line in sys.stdin:
        question, path, *arguments = json.loads(line)
        if path not in days:
            days[path] = events_of(np.load(path))
        answer = {"fills": fill_times, "speed": steps_per_second}[question](days[path], *arguments)
        print(json.dumps(answer), flush=True)
