"""Observation and action schemas: trees that say what each column of a vector means, and their hashes."""

import math
import struct
from functools import cached_property, reduce
from operator import xor
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_pascal

from gym_exec.errors import DataError, MissingExtraError
from gym_exec.unreal.layers import MAX_WIDTH, convolved_size

Size = Annotated[int, Field(ge=0, le=MAX_WIDTH)]
ActionType = Literal[
    "Null",
    "Continuous",
    "DiscreteExclusive",
    "DiscreteInclusive",
    "NamedDiscreteExclusive",
    "NamedDiscreteInclusive",
    "And",
    "OrExclusive",
    "OrInclusive",
    "Array",
    "Encoding",
]
_ATTENTION = ("attention_head_num", "value_encoding_size")
_CONVOLUTION = ("in_channels", "out_channels", "kernel_size", "padding", "element")
_NEEDED_KEYS = {
    **dict.fromkeys(("Continuous", "DiscreteExclusive", "DiscreteInclusive", "Sparse"), ("num",)),
    **dict.fromkeys(("NamedDiscreteExclusive", "NamedDiscreteInclusive", "NamedSparse"), ("element_names",)),
    **dict.fromkeys(("And", "OrExclusive", "OrInclusive"), ("elements",)),
    "Null": (),
    "Array": ("num", "element"),
    "Set": ("max_num", "element", *_ATTENTION),
    "Encoding": ("encoding_size", "element"),
    "Conv1d": ("input_length", *_CONVOLUTION),
    "Conv2d": ("input_height", "input_width", "stride", *_CONVOLUTION),
}

# The engine starts its hashes from these numbers.
_OBSERVATION_SALT, _ACTION_SALT = 0x62625165, 0x49710E77
_OBSERVATION_NAMES_SALT, _ACTION_NAMES_SALT = 0x5592716A, 0x9DE53147
_ELEMENTS_SALT = 0x5B3BBE4D
_LEAVES = ("DiscreteExclusive", "DiscreteInclusive", "NamedDiscreteExclusive", "NamedDiscreteInclusive")
_BRANCHES = ("And", "OrExclusive", "OrInclusive", "Array", "Set")
_CODES_56 = {name: code for code, name in enumerate(("Null", "Continuous", *_LEAVES, *_BRANCHES))}
_OBSERVATION_CODES_55 = {name: code for code, name in enumerate(("Null", "Continuous", *_BRANCHES))}
_ACTION_CODES_55 = {name: code for code, name in enumerate(("Null", "Continuous", *_LEAVES[:2], *_BRANCHES))}


class Document(BaseModel):
    """The engine's ``MaxStepNum`` is ``max_step_num`` here. Keys that are not declared are ignored."""

    model_config = ConfigDict(alias_generator=to_pascal, frozen=True, allow_inf_nan=False)


class Node(Document):
    """What both kinds of schema share. Each node's stated sizes must be those that its children imply."""

    type: Literal[ActionType, "Set", "Conv1d", "Conv2d", "Sparse", "NamedSparse"]
    vector_size: Size
    encoded_size: Size
    index: int | None = None
    num: Size = 0
    max_num: Size = 0
    encoding_size: Size = 0
    attention_head_num: Size = 0
    value_encoding_size: Size = 0
    normalization: Literal["Manual", "AutoShared", "AutoPerDimension", "AutoDimensionAverage"] = "Manual"
    element_names: list[str] = Field(default_factory=list)
    element: Self | None = None
    elements: dict[str, Self] = Field(default_factory=dict)

    @cached_property
    def children(self) -> list[Self]:
        """In the order of their columns. The element of an Array or Set is listed once."""
        if "element" in _NEEDED_KEYS[self.type]:
            return [] if self.element is None else [self.element]
        return [self.elements[name] for name in self.child_names]

    @property
    def child_names(self) -> list[str]:
        if "elements" in _NEEDED_KEYS[self.type]:
            return sorted(self.elements, key=lambda name: self.elements[name].index or 0)
        return ["Element"] if "element" in _NEEDED_KEYS[self.type] else []

    @property
    def count(self) -> int:
        """The values of a leaf, the repeats of an Array or Set, or the children of any other node."""
        if self.type.startswith("Named"):
            return len(self.element_names)
        if self.type == "Set":
            return self.max_num
        return self.num if "num" in _NEEDED_KEYS[self.type] else len(self.children)

    def _total(self, sizes: list[int], *, per_value: int = 1) -> int:
        """A size that is the children's ``sizes`` side by side, with a column for each choice of an Or."""
        if self.type == "Array":
            return self.count * sizes[0]
        if self.type in ("And", "Encoding", "Conv1d", "Conv2d"):
            return sum(sizes)
        return sum(sizes) + self.count * (per_value if self.type == "Continuous" else 1)

    def _implied_sizes(self) -> dict[str, int]:
        sizes = [child.vector_size for child in self.children]
        if self.type == "Set":
            return {"vector_size": self.count * (sizes[0] + 1)}
        return {"vector_size": self._total([max(sizes, default=0)] if self.type == "OrExclusive" else sizes)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        fields = type(self).model_fields
        for key in _NEEDED_KEYS[self.type]:
            if key not in self.model_fields_set or getattr(self, key) is None:
                raise ValueError(f"is of type {self.type} but has no {fields[key].alias}")
        if {child.index for child in self.elements.values()} != set(range(len(self.elements))):
            raise ValueError("has Elements whose Index values are not 0, 1, 2 and so on")
        for key, size in self._implied_sizes().items():
            if getattr(self, key) not in (size, None):
                raise ValueError(f"has {fields[key].alias} {getattr(self, key)}, but its content makes {size}")
        return self


class ObservationNode(Node):
    input_length: Size = 0
    input_height: Size = 0
    input_width: Size = 0
    in_channels: Size = 0
    out_channels: Size = 0
    kernel_size: Size = 0
    stride: Size = 1
    padding: Size = 0

    def _convolved_size(self) -> int:
        sides = [self.input_length] if self.type == "Conv1d" else [self.input_height, self.input_width]
        if (found := self.children[0].encoded_size) != (needed := self.in_channels * math.prod(sides)):
            raise ValueError(f"convolves {needed} values, but its Element gives {found}")
        return self.out_channels * convolved_size(sides, self.kernel_size, self.stride, self.padding)

    def _implied_sizes(self) -> dict[str, int]:
        if self.type.startswith("Conv"):
            return {**super()._implied_sizes(), "encoded_size": self._convolved_size()}
        attended = self.attention_head_num * self.value_encoding_size
        encoded = {
            "OrExclusive": self.encoding_size + self.count,
            "OrInclusive": attended + self.count,
            "Set": attended + 1,
            "Encoding": self.encoding_size,
        }.get(self.type, self._total([child.encoded_size for child in self.children]))
        return {**super()._implied_sizes(), "encoded_size": encoded}


class ActionNode(Node):
    type: ActionType
    distribution_size: Size
    #: Absent in the 5.5 dialect.
    modifier_size: Size | None = None

    @cached_property
    def modifier_width(self) -> int:
        """A flag, then masks, forced values and the children's modifiers."""
        return 1 + self._total([child.modifier_width for child in self.children], per_value=2)

    def _implied_sizes(self) -> dict[str, int]:
        encoded = self._total([child.encoded_size for child in self.children], per_value=2)
        return {
            **super()._implied_sizes(),
            "distribution_size": self._total([child.distribution_size for child in self.children], per_value=2),
            "encoded_size": self.encoding_size if self.type == "Encoding" else encoded,
            "modifier_size": self.modifier_width,
        }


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
    """By this the engine checks that a network was made for the schema."""
    if node.type == "Encoding":
        return hash_schema(node.children[0], dialect)
    is_action = isinstance(node, ActionNode)
    codes = _CODES_56
    if dialect == "5.5":
        codes = _ACTION_CODES_55 if is_action else _OBSERVATION_CODES_55
    if node.type not in codes:
        raise DataError(
            f"The hash of a {node.type} {'action' if is_action else 'observation'} is not established for Unreal "
            f"Engine {dialect}. Copy compatibility_hash from a snapshot that the game saved."
        )
    base = hash_words(_ACTION_SALT if is_action else _OBSERVATION_SALT, hash_words(codes[node.type]))
    if node.type == "Null":
        return base
    if node.type.startswith("Named"):
        start = _ACTION_NAMES_SALT if is_action else _OBSERVATION_NAMES_SALT
        return hash_words(base, reduce(xor, map(_hash_name, node.element_names), start))
    if node.type in ("And", "OrExclusive", "OrInclusive"):
        parts = (hash_words(_hash_name(name), hash_schema(child, dialect)) for name, child in node.elements.items())
        return hash_words(base, reduce(xor, parts, _ELEMENTS_SALT))
    return hash_words(base, hash_words(node.count), *(hash_schema(child, dialect) for child in node.children))
