"""The hashes by which the engine checks that a network was made for a schema."""

import struct
from functools import reduce
from operator import xor

from gym_exec.errors import DataError, MissingExtraError
from gym_exec.unreal.schema import ActionNode, Node

_LEAVES = ("DiscreteExclusive", "DiscreteInclusive", "NamedDiscreteExclusive", "NamedDiscreteInclusive")
_BRANCHES = ("And", "OrExclusive", "OrInclusive", "Array", "Set")
_CODES_56 = {name: code for code, name in enumerate(("Null", "Continuous", *_LEAVES, *_BRANCHES))}
_OBSERVATION_CODES_55 = {name: code for code, name in enumerate(("Null", "Continuous", *_BRANCHES))}
_ACTION_CODES_55 = {name: code for code, name in enumerate(("Null", "Continuous", *_LEAVES[:2], *_BRANCHES))}


def _city_hash(data: bytes) -> int:
    try:
        from cityhash import CityHash32
    except ImportError:
        raise MissingExtraError("The engine's compatibility hashes need a package: pip install cityhash") from None
    return int(CityHash32(data))


def hash_words(*words: int) -> int:
    return _city_hash(struct.pack(f"<{len(words)}I", *words))


def _hash_name(name: str) -> int:
    return _city_hash(f"{name.lower()}\0".encode("utf-16-le", errors="surrogatepass"))


def hash_schema(node: Node, dialect: str) -> int:
    if node.type == "Encoding":
        return hash_schema(node.children[0], dialect)
    is_action = isinstance(node, ActionNode)
    codes = _CODES_56 if dialect != "5.5" else _ACTION_CODES_55 if is_action else _OBSERVATION_CODES_55
    if node.type not in codes:
        raise DataError(
            f"The hash of a {node.type} {'action' if is_action else 'observation'} is not established for Unreal "
            f"Engine {dialect}. Copy compatibility_hash from a snapshot that the game saved."
        )
    base = hash_words(0x49710E77 if is_action else 0x62625165, hash_words(codes[node.type]))
    if node.type == "Null":
        return base
    if node.type.startswith("Named"):
        start = 0x9DE53147 if is_action else 0x5592716A
        return hash_words(base, reduce(xor, map(_hash_name, node.element_names), start))
    if node.type in ("And", "OrExclusive", "OrInclusive"):
        parts = (hash_words(_hash_name(name), hash_schema(child, dialect)) for name, child in node.elements.items())
        return hash_words(base, reduce(xor, parts, 0x5B3BBE4D))
    return hash_words(base, hash_words(node.count), *(hash_schema(child, dialect) for child in node.children))
