"""An episode from start to end: decisions go out, reach the book after the latency, and are paid for."""

import numpy as np

from gym_exec._arrays import Floats, Ints, Records
from gym_exec._jit import kernel, prefetch
from gym_exec.book.kernel import agent, exchange, records
from gym_exec.book.kernel.agent import scheduled_share, step_end
from gym_exec.book.kernel.exchange import last_event, mid_at, note
from gym_exec.book.kernel.records import DECISION, EPISODE, NOTHING, ROUNDING, Feed, Record, Slot, Slots

FOREVER = 2**62
_BLANK = np.zeros(1, EPISODE)
_EVENTS_FETCHED_EARLY, _LEVELS_FETCHED_EARLY = 8, 80


@kernel
def begin_episodes(
    feed: Feed,
    rules: Records,
    slots: Slots,
    new_orders: Records,
    new_curves: Floats,
    start_events: Ints,
    picks: Ints,
    indices: Ints,
) -> None:
    """Start ``new_orders[picks]`` in the slots ``indices``. ``start_events`` keeps where each starts, once known."""
    orders, episodes, children, taken, journals, curves = slots[:6]
    for place, index in enumerate(indices):
        orders[index], episodes[index] = new_orders[picks[place]], _BLANK[0]
        for step in range(new_curves.shape[1]):
            curves[index, step] = new_curves[picks[place], step]
        slots.banks[index] = bank = 1 - slots.banks[index]
        slots.bank_steps[index, bank] = 0
        slot = Slot(orders[index], episodes[index], children[index], taken[index], journals[index], curves[index])
        slot.episode.event = start_events[picks[place]]
        open_episode(feed, slot)
        start_events[picks[place]] = slot.episode.event
        slots.rewards[index], slots.done[index] = 0.0, False
        agent.observe(feed, rules[0], slot, slots.observations[index], slots.masks[index])
        _tell(slot, slots.infos[:, index])


@kernel
def step_episodes(feed: Feed, rules: Records, slots: Slots, actions: Floats, first: int, stop: int) -> None:
    orders, episodes, children, taken, journals, curves = slots[:6]
    for index in range(first, stop):
        if index + 1 < stop:  # each episode is somewhere else in the book, so waiting for memory is most of the work
            upcoming = episodes[index + 1].event
            prefetch(slots.histories[index + 1, slots.banks[index + 1], episodes[index + 1].step], 0, 1)
            prefetch(feed.events, upcoming, upcoming + _EVENTS_FETCHED_EARLY)
            prefetch(feed.levels[upcoming], 0, _LEVELS_FETCHED_EARLY)
            prefetch(children[index + 1], 0, 1)
            prefetch(taken[index + 1], 0, 1)
        slot = Slot(orders[index], episodes[index], children[index], taken[index], journals[index], curves[index])
        slots.rewards[index] = 0.0
        if slot.episode.awaits == NOTHING:
            continue
        bank = slots.banks[index]
        before, kept = slot.episode.cost, slots.histories[index, bank, slot.episode.step]
        for place in range(actions.shape[1]):
            kept[place] = actions[index, place]
        agent.decide(feed, rules[0], slot, kept)
        send_cancels(rules[0], slot)
        advance(feed, rules[0], slot, FOREVER)
        kept[-1], slots.bank_steps[index, bank] = slot.episode.filled / slot.order.amount, slot.episode.step
        slots.rewards[index] = (before - slot.episode.cost) * _bps(slot)
        slots.done[index] = slot.episode.awaits == NOTHING
        agent.observe(feed, rules[0], slot, slots.observations[index], slots.masks[index])
        _tell(slot, slots.infos[:, index])


@kernel
def open_episode(feed: Feed, slot: Slot) -> None:
    order, episode = slot.order, slot.episode
    episode.awaits, episode.due = DECISION, order.start
    episode.event = event = last_event(feed, order, max(episode.event, order.first_event), order.start)
    while event > order.first_event and not mid_at(feed, event, 0.0):  # trading is suspended
        event -= 1
    episode.arrival = episode.mid = mid_at(feed, event, 0.0)


@kernel
def advance(feed: Feed, rules: Record, slot: Slot, until: int) -> None:
    """Let all that is due by ``until`` happen, and stop at the next decision."""
    order, episode = slot.order, slot.episode
    while episode.awaits != DECISION and episode.awaits != NOTHING and episode.due <= until:
        exchange.replay(feed, rules, slot, episode.due)
        if episode.awaits == records.CANCELS_TO_ARRIVE:
            _send_orders(rules, slot)
        elif episode.awaits == records.ORDERS_TO_ARRIVE:
            _orders_arrive(feed, rules, slot)
            if episode.step == order.n_steps:
                _settle(feed, rules, slot)
            else:
                episode.awaits = records.STEP_TO_END
                episode.due = max(episode.due, step_end(rules, order, episode.step))
        else:
            _end_step(feed, rules, slot)
        if rules.is_live:  # the broker has a say between any two moves
            break


@kernel
def send_cancels(rules: Record, slot: Slot) -> None:
    """The newest orders shrink first, since the oldest have the best places."""
    episode, is_any_sent = slot.episode, False
    stays_at_its_price = episode.signed_rest_price == episode.signed_queue_price
    wanted = episode.rest_until - episode.take_until if stays_at_its_price else 0.0
    for place in range(episode.n_resting):
        child = slot.children[place]
        child.keeps = child.open if child.open <= wanted + ROUNDING * slot.order.lot else max(wanted, 0.0)
        wanted -= child.keeps
        if child.keeps < child.open:
            is_any_sent = True
            note(slot, episode.due, records.SENT_CANCEL, child.id, episode.signed_queue_price, child.keeps, 0.0)
    episode.awaits = records.CANCELS_TO_ARRIVE
    if is_any_sent:
        episode.due += rules.latency_us


@kernel
def _send_orders(rules: Record, slot: Slot) -> None:
    """New orders wait for the cancels to arrive. Sent together, both could fill, and overfill the parent."""
    episode = slot.episode
    for place in range(episode.n_resting):
        slot.children[place].open = min(slot.children[place].open, slot.children[place].keeps)
    exchange.drop_closed(slot)
    episode.taking, episode.resting = agent.new_sizes(slot)
    if episode.taking:
        episode.n_sent += 1
        note(slot, episode.due, records.SENT_TO_TAKE, episode.n_sent, episode.signed_take_price, episode.taking, 0.0)
    if episode.resting:
        episode.n_sent += 1
        note(slot, episode.due, records.SENT_TO_REST, episode.n_sent, episode.signed_rest_price, episode.resting, 0.0)
    episode.awaits = records.ORDERS_TO_ARRIVE
    episode.due += rules.latency_us


@kernel
def _orders_arrive(feed: Feed, rules: Record, slot: Slot) -> None:
    episode = slot.episode
    if episode.taking and not rules.is_live:
        child_id = episode.n_sent - 1 if episode.resting > 0 else episode.n_sent  # a resting order was sent after it
        episode.recent_takes += exchange.take(feed, rules, slot, child_id, episode.signed_take_price, episode.taking)
    if episode.resting and rules.latency_us and not rules.is_live:  # the other side may have come to its price
        episode.resting -= exchange.take(feed, rules, slot, episode.n_sent, episode.signed_rest_price, episode.resting)
    if episode.resting > ROUNDING * slot.order.lot:
        exchange.join_queue(feed, slot, episode.n_sent, episode.signed_rest_price, episode.resting)
    _note_queue(slot)


@kernel
def _note_queue(slot: Slot) -> None:
    if not len(slot.journal):
        return
    episode = slot.episode
    for place in range(episode.n_resting):
        child = slot.children[place]
        note(slot, episode.due, records.QUEUED, child.id, episode.signed_queue_price, child.open, child.ahead)


@kernel
def _end_step(feed: Feed, rules: Record, slot: Slot) -> None:
    order, episode = slot.order, slot.episode
    _note_queue(slot)
    episode.scheduled += _slice(rules, slot, episode.step) * episode.mid
    agent.remember_step(feed, slot, mid_at(feed, episode.event, episode.mid))
    exchange.forget_recovered(rules, slot)
    episode.step += 1
    if order.amount - episode.filled <= ROUNDING * order.lot:
        _settle(feed, rules, slot)
    elif episode.step == order.n_steps:
        episode.signed_take_price = agent.within_limit(order, agent.touches(feed, order, episode.event), np.inf)
        has_price = order.side * episode.signed_take_price > 0 or np.isinf(episode.signed_take_price)
        episode.take_until = episode.rest_until = agent.most_allowed(slot) if has_price else 0.0
        send_cancels(rules, slot)
    else:
        episode.awaits = DECISION
        scheduled_left = order.amount * (1 - scheduled_share(rules, slot, episode.step - 1))
        behind = order.amount - episode.filled - scheduled_left
        episode.cost = order.side * (episode.paid - episode.scheduled + behind * episode.mid) + _charges(slot)


@kernel
def _slice(rules: Record, slot: Slot, step: int) -> float:
    return float(slot.order.amount * (scheduled_share(rules, slot, step) - scheduled_share(rules, slot, step - 1)))


@kernel
def _settle(feed: Feed, rules: Record, slot: Slot) -> None:
    order, episode = slot.order, slot.episode
    episode.awaits = NOTHING
    left = order.amount - episode.filled
    if left > ROUNDING * order.lot:
        price = _price_of_the_rest(feed, rules, slot, left)
        exchange.charge_impact(rules, slot, left, episode.due)
        episode.charged = left * price
        episode.fees += left * price * max(rules.taker_fee, 0.0)
    else:
        episode.filled = order.amount
    # An order that finishes early is still judged against the whole schedule, so the last reward looks ahead.
    event, mid = episode.event, episode.mid
    for step in range(episode.step, order.n_steps):
        event = last_event(feed, order, event, step_end(rules, order, step - 1))
        mid = mid_at(feed, event, mid)
        episode.scheduled += _slice(rules, slot, step) * mid
    episode.cost = order.side * (episode.paid + episode.charged - episode.scheduled) + _charges(slot)


@kernel
def _price_of_the_rest(feed: Feed, rules: Record, slot: Slot, left: float) -> float:
    """Worse than taking it, by a tick and a stated charge. Levels that have vanished count as they last stood."""
    order, episode = slot.order, slot.episode
    far, n_levels, is_short = 1 - exchange.own_side(order), 0, True
    signed_worst = order.side * mid_at(feed, episode.event, episode.mid)
    _, _, tick = agent.touches(feed, order, episode.event)
    for event in range(episode.event, order.first_event - 1, -1):
        if feed.levels[event, far, n_levels].size > 0:  # it shows more levels than any later book
            if not n_levels:
                _, _, tick = agent.touches(feed, order, event)
            needed, n_levels = left, 0
            while n_levels < order.depth and feed.levels[event, far, n_levels].size > 0 and is_short:
                level = feed.levels[event, far, n_levels]
                signed_worst = max(signed_worst, order.side * level.price)
                needed -= max(exchange.on_offer(feed, rules, slot, level), 0.0)
                n_levels, is_short = n_levels + 1, needed > ROUNDING * order.lot
        if not is_short or n_levels == order.depth or (n_levels and feed.events[event].time <= order.start):
            break
    worst = order.side * signed_worst
    return float(worst + order.side * (tick + worst * rules.beyond_book))


@kernel
def _charges(slot: Slot) -> float:
    return float(slot.episode.fees + slot.episode.impact)


@kernel
def _bps(slot: Slot) -> float:
    return float(1e4 / (slot.order.amount * slot.episode.arrival))


@kernel
def _tell(slot: Slot, info: Floats) -> None:
    """In the order of ``INFO_KEYS``."""
    order, episode, bps = slot.order, slot.episode, _bps(slot)
    is_over, left = episode.awaits == NOTHING, order.amount - episode.filled
    owed = episode.charged if is_over else left * episode.mid
    info[0] = episode.filled * order.size_unit
    info[1] = left * order.size_unit
    info[2] = episode.filled / order.amount
    info[3] = episode.paid / episode.filled * order.price_unit if episode.filled else 0.0
    info[4] = (order.side * (episode.paid + owed - order.amount * episode.arrival) + _charges(slot)) * bps
    info[5] = episode.cost * bps
    info[6] = episode.filled_at_rest / order.amount
    info[7] = episode.fees * bps
    info[8] = 1e4 * episode.markout / episode.paid_at_rest if is_over and episode.paid_at_rest else 0.0
    info[9] = episode.filled / (episode.filled + episode.volume) if episode.filled else 0.0
    info[10] = episode.arrival * order.price_unit
    info[11] = episode.impact * bps
