"""What ``bars=`` and ``book=`` have in common: options, built-in names, a cache, and a summary's form."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from gym_exec._arguments import refuse_unknown
from gym_exec.errors import ArgumentError
from gym_exec.market.read.hints import ReadHints

Data = TypeVar("Data")
_in_use: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class DataOptions:
    """The arguments that say how to read a source, and how to make arrays of its rows."""

    reader_name: ClassVar[str] = "The reader"
    hints_built_in: ClassVar[tuple[str, ...]] = ()  # those that a store records
    hints_unknown: ClassVar[tuple[str, ...]] = ()  # those that mean nothing for this kind of data

    calendar: str | None = None
    hours: str | None = None
    hints: ReadHints = field(default_factory=ReadHints, kw_only=True)

    def __post_init__(self) -> None:
        if self.calendar is not None and not isinstance(self.calendar, str):
            raise ArgumentError(f"calendar={self.calendar!r} must be an exchange code, such as 'XNYS'.")
        if self.hours is not None and not isinstance(self.hours, str):
            raise ArgumentError(f"hours={self.hours!r} must be one text, such as '09:30-11:30,13:00-15:00'.")

    @classmethod
    def _own_names(cls) -> list[str]:
        return [member.name for member in fields(cls) if member.name != "hints"]

    @classmethod
    def names(cls) -> set[str]:
        hints = {member.name for member in fields(ReadHints)}
        return {*cls._own_names(), *hints.difference(cls.hints_unknown)}

    @classmethod
    def from_kwargs(cls, **kwargs: Any) -> Self:
        refuse_unknown(cls.reader_name, kwargs, cls.names())
        own = {name: kwargs.pop(name) for name in cls._own_names() if name in kwargs}
        return cls(**own, hints=ReadHints.from_kwargs(**kwargs))

    def built_with(self) -> dict[str, Any]:
        """The arguments that shape the arrays, as a store records them. They cannot be applied afterwards."""
        own = {name: getattr(self, name) for name in self._own_names()}
        return own | {name: getattr(self.hints, name) for name in self.hints_built_in}

    def unmet_by(self, built_with: Mapping[str, Any]) -> dict[str, Any]:
        """Those of such arguments that were given, and that finished arrays were not built with."""
        defaults, given = type(self)().built_with(), self.built_with()
        return {name: value for name, value in given.items() if value not in (defaults[name], built_with.get(name))}


def is_synthetic(source: object) -> bool:
    return source is None or (isinstance(source, str) and source.partition(":")[0] == "synthetic")


def build_once(files: Sequence[Path], options: DataOptions, build: Callable[[], Data]) -> Data:
    """Envs that are made one by one from the same unchanged files share what was built for the first."""
    if not files:  # a table in memory may have changed unseen
        return build()
    states = [(file.absolute(), file.stat()) for file in files]
    key = options, tuple((path, state.st_size, state.st_mtime_ns) for path, state in states)
    data: Data | None = _in_use.get(key)
    if data is None:
        data = _in_use[key] = build()
    return data


def summary_page(facts: Mapping[str, str], notes: Iterable[str], table: Iterable[str] = ()) -> str:
    """What ``gym-exec data`` prints: a line for each fact, the lines of a table, and a list of notes."""
    fact_lines = [f"{name:<12} {fact}" for name, fact in facts.items()]
    return "\n".join([*fact_lines, *table, *(f"- {note}" for note in notes)])
