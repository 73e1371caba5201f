"""Observation and action schemas: trees that say what each column of a vector means."""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gym_exec.unreal.documents import Document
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
        named = self.elements.values() if "elements" in _NEEDED_KEYS[self.type] else ()
        return sorted(named, key=lambda child: child.index or 0)

    @property
    def child_names(self) -> list[str]:
        if "elements" not in _NEEDED_KEYS[self.type]:
            return ["Element"] * len(self.children)
        return sorted(self.elements, key=lambda name: self.elements[name].index or 0)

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
