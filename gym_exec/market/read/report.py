"""What a read understood, changed and left out."""

import dataclasses
import re
import warnings
from collections import Counter

_CASES_NAMED = 3


def tally_notes(tally: Counter[str]) -> list[str]:
    """Each count above 0 before its phrase, whose first plural loses its s after a 1: "1 row dropped"."""
    return [
        f"{count:,} " + (what if count > 1 else re.sub(r"s\b", "", what, count=1)) for what, count in (+tally).items()
    ]


def first_few(cases: list[str]) -> str:
    more = len(cases) - _CASES_NAMED
    return ", ".join(cases[:_CASES_NAMED]) + (f" and {more:,} more" if more > 0 else "")


@dataclasses.dataclass
class ReadReport:
    """Filled in as the chunks of a source are read."""

    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    """Our name for each column to the file's."""
    vendor: str | None = None
    rows: int = 0
    """Rows handed out in chunks."""
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)
    """Rows left out, by reason: the bad ones, and harmless ones such as exact repeats."""
    bad: Counter[str] = dataclasses.field(default_factory=Counter)
    """The part of ``dropped`` that would have stopped the read, but for ``on_bad_rows="drop"``."""
    _warnings: dict[tuple[str, str], dict[str, None]] = dataclasses.field(default_factory=dict, repr=False)
    _notes: dict[str, tuple[int | None, str]] = dataclasses.field(default_factory=dict, repr=False)
    _omitted: set[str] = dataclasses.field(default_factory=set, repr=False)

    @property
    def notes(self) -> list[str]:
        """Sentences on what was assumed, converted or passed over."""
        notes = []
        for text, (count, first) in self._notes.items():
            if count is None:
                notes.append(text)
            else:
                notes.append(f"{text}: {count:,} (first: {first})." if first else f"{text}: {count:,}.")
        return notes

    @property
    def omissions(self) -> list[str]:
        """Those of the notes that say that some of the data went unused."""
        return [note for text, note in zip(self._notes, self.notes, strict=True) if text in self._omitted]

    @property
    def warnings(self) -> list[str]:
        """Sentences on what may make results wrong: one for each kind of finding, with its first cases."""
        return [f"{what}: {first_few(list(cases))}. {advice}" for (what, advice), cases in self._warnings.items()]

    def warn(self, what: str, case: str, advice: str) -> None:
        self._warnings.setdefault((what, advice), {})[case] = None

    def note(self, sentence: str, *, is_omission: bool = False) -> None:
        """Add a sentence, once however many files give cause for it."""
        self._notes[sentence] = None, ""
        if is_omission:
            self._omitted.add(sentence)

    def tally(self, what: str, count: int = 1, first: str = "", *, is_omission: bool = False) -> None:
        """Add to a note that counts something, and names its first case."""
        if count:
            before, first = self._notes.get(what, (0, first))
            self._notes[what] = (before or 0) + int(count), first
            if is_omission:
                self._omitted.add(what)

    def drop(self, reason: str, count: int, *, bad: bool = False) -> None:
        if count:
            self.dropped[reason] += int(count)
            if bad:
                self.bad[reason] += int(count)

    def reset(self) -> None:
        vars(self).update(vars(ReadReport()))

    def warn_of_bad_rows(self, source: str) -> None:
        """For callers that return a bare table, whose users would not otherwise see the counts."""
        if self.bad:
            counts = "; ".join(f"{reason}: {count:,}" for reason, count in self.bad.most_common())
            warnings.warn(f"Dropped {self.bad.total():,} bad row(s) of {source} ({counts}).", stacklevel=3)
