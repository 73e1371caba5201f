"""Which kind of order-book table this is, and which of its columns is which."""

import dataclasses
import functools
import re

from gym_exec.market.book.records import Feed
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.names import BARS, Vocabulary, find_column, missing_column, normalised, require
from gym_exec.market.read.table import Table
from gym_exec.market.vendors.files import recognise_bare_book, vendor_of_book
from gym_exec.market.vendors.table import DATABENTO

BOOKS = {
    "instrument": BARS["instrument"],
    "datetime": "tsevent datetime timestamp exchtime exchangetime exchangetimestamp transactiontime transacttime dt ts "
    "eventtime tradetime tradedatetime siptimestamp epoch unixtime localtime localtimestamp tsrecv 日期时间 时间戳",
    "date": BARS["date"],
    "time": f"{BARS['time']} timem updatetime",
    "millisecond": "updatemillisec",
    "price": "price tradeprice tradepx px lastprice lastpx last 成交价 成交价格 最新价 价格",
    "size": "size tradesize tradeqty tradequantity tradevolume lastsize lastqty lastvolume quantity qty amount shares "
    "现量 数量",
    "volume": "volume vol totalvolume cumvolume cumulativevolume accvolume 成交量 总量",
    "side": "side takerside aggressorside aggressor direction buysell bs bsflag 买卖方向 方向",
    "action": "action event eventtype messagetype msgtype type",
    "order_id": "orderid orderref orderreference orderno ordernumber id",
    "is_snapshot": "issnapshot",
    "flags": "flags",
    "publisher": "publisherid",
    "received": "tsrecv",
}

_SIDE = r"(?:best)?(?P<side>bids?|asks?|offers?|ofr|buy|sell|[abs买卖買賣])"
_FIELD = r"(?P<field>price|prc|px|p|价|價|size|siz|sz|quantity|qty|q|volume|vol|v|amount|量)"
_LEVEL = r"(?P<level>\d\d?|[一二三四五六七八九十])"
_LEVEL_NAMES = [
    re.compile(pattern)
    for pattern in (f"{_SIDE}{_FIELD}?{_LEVEL}?", f"{_SIDE}{_LEVEL}{_FIELD}", f"l(?:evel)?{_LEVEL}{_SIDE}{_FIELD}?")
]


@functools.lru_cache(maxsize=4096)
def level_column(name: str) -> tuple[str, str, int] | None:
    """The side, ``"price"`` or ``"size"``, and the level's number as written, for a name such as ``BP1``."""
    text = normalised(name)
    match = next((match for pattern in _LEVEL_NAMES if (match := pattern.fullmatch(text))), None)
    if match is None:
        return None
    side, field, level = match["side"], match["field"], match["level"]
    if (side in "abs" and not (field and level)) or (side in ("buy", "sell") and not level):
        return None
    level = level or "1"
    number = int(level) if level.isascii() else "一二三四五六七八九十".index(level) + 1
    is_price = field is None or field[0] in "p价價"
    return "bid" if side[0] in "b买買" else "ask", "price" if is_price else "size", number


def level_names(depth: int) -> list[str]:
    """Our names for the columns of levels, in the order of ``read_book``."""
    fields = ("bid_price", "bid_size", "ask_price", "ask_size")
    return [f"{field}_{level}" for level in range(1, depth + 1) for field in fields]


class BookVocabulary(Vocabulary):
    def __init__(self, hints: ReadHints) -> None:
        super().__init__(BOOKS, hints)

    def role(self, name: str) -> str | None:
        level = level_column(name)
        return super().role(name) or (level and "{}_{}_{}".format(*level))


@dataclasses.dataclass(frozen=True)
class Layout:
    feed: Feed
    columns: dict[str, int]
    instrument: str | None = None
    """Where the vendor's way of naming files gives it."""
    timezone: str | None = None
    price_scale: float = 1
    clock_us: int = 0
    """The unit of the ``clock`` column, which counts from the midnight of the date in the path."""
    note: str = ""


def looks_like_a_book(table: Table, vocabulary: Vocabulary) -> bool | None:
    """None if it does not tell, as a table of trades does not. Bars may have a bid and an ask too."""
    names = {normalised(name) for name in table.names}
    given = vocabulary.hints.columns or {}
    roles = {vocabulary.role(name) or "" for name in table.names} | given.keys()
    if names & {"open", "high", "low", "close"} or "close" in given:
        return False
    if not any(names):
        return "bid_size_1" in given or _without_header(table, 1) is not None
    if any(re.match(r"(bid|ask)_size", role) for role in roles):
        stamps = [at for at, name in enumerate(table.names) if vocabulary.role(name) in ("datetime", "time")]
        cells = table.sample(stamps[0]) if stamps else []
        is_by_minute = len(cells) > 2 and all(re.search(r"(^|[ T])\d\d?:\d\d(:00)?$", cell) for cell in cells)
        return not is_by_minute or any(role.endswith("_2") for role in roles)
    return True if {"action", "order_id", "side"} <= roles or "is_snapshot" in roles else None


def recognise_book(table: Table, vocabulary: Vocabulary, max_depth: int) -> Layout:
    hints = vocabulary.hints
    if not any(table.names) and not hints.columns and (layout := _without_header(table, max_depth)):
        return layout
    columns = vocabulary.match(table, [at for at, name in enumerate(table.names) if not level_column(name)])
    levels = _level_columns(table, hints, max_depth)
    names = [normalised(name) for name in table.names]
    vendor = vendor_of_book(names)
    if not {"datetime", "time"} & columns.keys() and "date" in columns:
        columns["datetime"] = columns.pop("date")
    if "time" not in columns:
        require(table, columns, "datetime")
    note: str = ""
    if levels:
        kind, used = "quotes", ["price", "size", "volume", "side"]
        if vendor is DATABENTO:
            used.append("action")
        if "price" not in columns or not {"size", "volume"} & columns.keys():
            unused = [table.label(columns[ours]) for ours in ("price", "size", "volume") if ours in columns]
            used = []
            note = f"The column {unused[0]!r} was left out: a trade needs both a price and a size." if unused else ""
    elif {"action", "order_id"} <= columns.keys() and _holds_orders(table, columns):
        kind, used = "orders", ["action", "order_id", "side", "price", "size"]
    elif "is_snapshot" in columns:
        kind, used = "updates", ["is_snapshot", "side", "price", "size"]
    elif "price" in columns:
        kind, used = "trades", ["price", "size", "volume", "side"]
    else:
        raise table.error(
            f"is not an order book (found: {', '.join(filter(None, table.names)):.300}). A book has columns such as "
            "bid_price_1, bid_size_1, ask_price_1 and ask_size_1; or price and size for trades; or action, order_id, "
            "side, price and size. Rename yours, or name them with columns={'bid_price_1': ...}."
        )
    if kind != "quotes" and "size" not in columns and "volume" in columns:
        columns["size"] = columns.pop("volume")
    if kind != "quotes":
        require(table, columns, *(["size"] if kind == "trades" else used))
    used += ["instrument", "datetime", "date", "time", "millisecond"]
    if vendor is DATABENTO and kind == "orders":
        used += ["flags", "publisher", "received"]
        if "tsrecv" in names:
            columns["received"] = names.index("tsrecv")
    columns = {ours: position for ours, position in columns.items() if ours in used} | levels
    scale = vendor.whole_price_scale if vendor.whole_price_scale != 1 and _has_whole_prices(table, columns) else 1
    return Layout(Feed(kind, table.name, len(levels) // 4, vendor), columns, price_scale=scale, note=note)


def _holds_orders(table: Table, columns: dict[str, int]) -> bool:
    """A table of trades may well have an ``id`` and a ``type`` too."""
    is_vague = normalised(table.names[columns["order_id"]]) == "id"
    return not is_vague or any(re.match(r"(?i)a$|add|new", cell) for cell in table.sample(columns["action"]))


def _has_whole_prices(table: Table, columns: dict[str, int]) -> bool:
    cells = [cell for ours in ("price", "bid_price_1") if ours in columns for cell in table.sample(columns[ours])]
    return all(cell.isdecimal() for cell in cells) and any(len(cell) > 7 for cell in cells)


def _level_columns(table: Table, hints: ReadHints, max_depth: int) -> dict[str, int]:
    written: dict[tuple[str, str, int], int] = {}
    for position, name in enumerate(table.names):
        if (level := level_column(name)) and written.setdefault(level, position) != position:
            raise table.error(
                f"{table.label(written[level])!r} and {name!r} could both be the {level[0]} {level[1]} of level "
                f"{level[2]}. Rename one."
            )
    shift = 1 if any(number == 0 for _, _, number in written) else 0  # some vendors count levels from 0
    found = {f"{side}_{field}_{number + shift}": place for (side, field, number), place in written.items()}
    for ours, theirs in (hints.columns or {}).items():
        if ours.startswith(("bid_", "ask_")):
            given = find_column(table, theirs, list(range(len(table.names))))
            if given is not None:
                found[ours] = given
            elif found:  # a file of trades beside the quotes has no levels at all
                raise missing_column(table, theirs, f"columns[{ours!r}]")
    wanted = level_names(min(max((int(name.rpartition("_")[2]) for name in found), default=0), max_depth))
    require(table, found, *wanted)
    return {name: found[name] for name in wanted}


def _without_header(table: Table, max_depth: int) -> Layout | None:
    recognised = recognise_bare_book(table)
    if recognised is None:
        return None
    vendor, known = recognised
    levels = [name for name in known.columns if level_column(name)]
    depth = min(len(levels) // 4, max_depth)
    too_deep = levels[4 * depth :]
    columns = {name: position for position, name in enumerate(known.columns) if name not in too_deep}
    feed = Feed(known.kind, table.name, depth, vendor)
    return Layout(feed, columns, known.instrument, known.timezone, known.price_scale, known.clock_us)
