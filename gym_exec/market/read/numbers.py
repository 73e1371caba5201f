"""Columns of numbers, with either decimal mark, thousands separators and currency signs."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gym_exec._arrays import Flags, Floats
from gym_exec.market.read.dates import UnclearError
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.table import as_mask, cast_or_none, is_number

_EMPTY = pa.array(["", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "\\n", "none", "-", "--", "—", "–"])
_COUNTS = ("volume", "amount", "quantity")
_TWO_WAYS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}(e\d)?$"
_SUFFIXES = {"k|千": 3, "万|萬": 4, "m|mn|mio": 6, "亿|億": 8, "b|bn": 9}  # and the power of ten that each stands for


def _pattern(mark: str) -> str:
    group = rf"[{',' if mark == '.' else '.'} ']"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    if mark == ".":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # India's 12,34,567
    return rf"^[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


_PATTERNS = {mark: _pattern(mark) for mark in ".,"}


class NumberReader:
    """Reads the numbers of one table, whose columns all have the same decimal mark."""

    def __init__(self, mark: str | None, delimiter: str | None, report: ReadReport) -> None:
        self._mark, self._delimiter, self._report = mark, delimiter, report

    def read(
        self, columns: Mapping[str, pa.Array], parsed: Mapping[str, pa.Array | None]
    ) -> dict[str, tuple[Floats, Flags | None]]:
        """For each column its values, NaN where a cell is empty or no number, and the cells that are no number."""
        casts = {
            name: array.cast(pa.float64(), safe=False) if is_number(array) else self._cast(array, parsed[name])
            for name, array in columns.items()
        }
        if self._mark is None and (written := [name for name, array in columns.items() if not is_number(array)]):
            if self._delimiter in (",", None) and all(cast is not None for cast in casts.values()):
                self._mark = "."
            else:
                self._mark = self._settle({name: _tidy(columns[name], name) for name in written})
        return {
            name: (cast.to_numpy(zero_copy_only=False), None)
            if cast is not None and (self._mark != "," or is_number(columns[name]))
            else _parse(_tidy(columns[name], name), self._mark or ".")
            for name, cast in casts.items()
        }

    def _cast(self, array: pa.Array, parsed: pa.Array | None) -> pa.Array | None:
        if self._mark == "," or array.type != pa.string():
            return None
        cast = cast_or_none(array, pa.float64()) if parsed is None else parsed
        if cast is None and (empty := pc.equal(array, "")).true_count:
            return cast_or_none(pc.if_else(empty, None, array), pa.float64())
        return cast

    def _settle(self, columns: Mapping[str, pa.Array]) -> str | None:
        """The mark that most cells need. 1,234 and 1.234 need neither, and may have to be asked about."""
        votes = dict.fromkeys(".,", 0)
        for texts in columns.values():
            point, comma = (as_mask(pc.match_substring_regex(texts, _PATTERNS[mark])) for mark in ".,")
            votes["."] += int(np.count_nonzero(point & ~comma))
            votes[","] += int(np.count_nonzero(comma & ~point))
        if any(votes.values()):
            return "," if votes[","] > votes["."] else "."
        two_ways = {name: as_mask(pc.match_substring_regex(texts, _TWO_WAYS)) for name, texts in columns.items()}
        doubts = [(name, int(rows.argmax())) for name, rows in two_ways.items() if rows.any()]
        for name, _ in doubts:
            # Three fixed decimals would not leave 500 bare, and free ones would not keep the zeros of 1,200.
            padded = pc.filter(columns[name], pc.match_substring_regex(columns[name], r"^[-+]?[1-9]\d?\d?[.,]\d\d0$"))
            if len(padded) and pc.match_substring_regex(columns[name], r"^[-+]?[1-9]\d?\d?$").true_count:
                return "," if "." in padded[0].as_py() else "."
        for name, row in doubts:
            text = columns[name][row].as_py()
            if self._delimiter in (",", None):
                self._report.note('Numbers such as 1,234 were read as thousands. If not, pass decimal=",".')
            elif self._delimiter == ";" or "," in text or name in _COUNTS:
                mark = "," if "," in text else "."
                raise UnclearError(
                    f"the {name} {text!r} is ambiguous: no other number shows whether {mark!r} marks decimals or "
                    'thousands. Pass decimal="." or decimal=",".',
                    row,
                )
        return "." if doubts else None


def _tidy(array: pa.Array, name: str) -> pa.Array:
    texts = array.cast(pa.string()).fill_null("")
    if not as_mask(pc.string_is_ascii(texts)).all():
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
        texts = pc.replace_substring(texts, "’", "'")  # noqa: RUF001
    if pc.match_substring_regex(texts, r"[$€£¥₹(=]").true_count:
        texts = pc.replace_substring_regex(texts, r'^\s*="(.*)"\s*$', r"\1")
        texts = pc.replace_substring_regex(texts, r"^([-+(\s]*)[$€£¥₹]\s*|\s*[$€£¥₹]\s*$", r"\1")
        texts = pc.replace_substring_regex(texts, r"^\s*\((.*)\)\s*$", r"-\1")  # as accountants write a minus
    if name in (*_COUNTS, "turnover") and pc.match_substring_regex(texts, r"\pL\s*$").true_count:
        for suffixes, power in _SUFFIXES.items():
            texts = pc.replace_substring_regex(texts, rf"(?i)(\d) ?(?:{suffixes})\s*$", rf"\1e{power}")
    return pc.utf8_trim_whitespace(texts)


def _parse(texts: pa.Array, mark: str) -> tuple[Floats, Flags]:
    valid = pc.match_substring_regex(texts, _PATTERNS[mark])
    digits = pc.if_else(valid, texts, None)
    for separator in (",", " ", "'") if mark == "." else (".", " ", "'"):
        digits = pc.replace_substring(digits, separator, "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values, ~as_mask(pc.or_(valid, pc.is_in(pc.utf8_lower(texts), _EMPTY)))
