"""What a read understood, changed and left out."""

import dataclasses
from collections import Counter


@dataclasses.dataclass
class ReadReport:
    """Filled in as the chunks of a source are read."""

    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    """Our name for each column to the file's."""
    vendor: str | None = None
    timezone: str | None = None
    """The zone of the stamps, where a vendor's layout settles it."""
    bar_label: str | None = None
    """``"start"`` or ``"end"``, where a vendor's layout settles it."""
    rows: int = 0
    """Rows handed out in chunks."""
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)
    """Rows left out, by reason."""
    notes: list[str] = dataclasses.field(default_factory=list)

    def note(self, sentence: str) -> None:
        """Add a sentence, once however many files give cause for it."""
        if sentence not in self.notes:
            self.notes.append(sentence)
