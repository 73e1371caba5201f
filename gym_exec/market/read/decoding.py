"""Any text file as blocks of whole lines in UTF-8, with LF line ends."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gym_exec.errors import DataError, ReadError
from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member
from gym_exec.market.read.report import ReadReport

_UTF16_MARK = re.compile(rb"\xfe\xff|\xff\xfe(?!\0\0)")  # with the zeros, it is UTF-32's
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be")
# With Korean or Cyrillic among these, some short Chinese and French names would be misread.
_LOCAL_ENCODINGS = ("gb18030", "cp1252", "cp932", "big5")
_MOST_ACCENTED = 0.4  # of the letters in words that have an accent
_HEAD_BYTES = 4096
_SAMPLE_BYTES = 65_536
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
# The second byte of an East Asian character may be anything from "@" on.
_WORD_PAST_ASCII = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][\x40-\xff]*")
_FILLING = b' \t,;|"'
_SHORT_LINE_BYTES = 16


class Block(NamedTuple):
    first_line: int
    text: bytes
    """Whole lines, the last with its line end."""


def utf8_pieces(member: Member, encoding: str | None, report: ReadReport) -> Iterator[bytes]:
    """The text in UTF-8, cut anywhere. Bytes that do not decode become U+FFFD, and spoil only their own row."""
    data = member.stream.read(limits.TEXT_BLOCK_BYTES)
    encoding = _opening_encoding(data[:_HEAD_BYTES], encoding, member.name)
    data = data.removeprefix(codecs.BOM_UTF8)
    # Most encodings show only at the first byte past ASCII, which may come late.
    while data and data.isascii() and encoding in (None, "utf-8"):
        yield data
        data = member.stream.read(limits.TEXT_BLOCK_BYTES)
    if not data:
        return
    decoder = codecs.getincrementaldecoder(encoding or _encoding_past_ascii(data, report))(errors="replace")
    while data:
        yield decoder.decode(data).encode()
        data = member.stream.read(limits.TEXT_BLOCK_BYTES)
    yield decoder.decode(b"", final=True).encode()


def _opening_encoding(head: bytes, hint: str | None, name: str) -> str | None:
    """What a file's start settles. A byte-order mark wins over the hint, which may be meant for another file."""
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8"
    if _UTF16_MARK.match(head):
        return "utf-16"
    is_narrow_text = len(_CONTROL.findall(head)) <= max(len(head) // 20, 2)
    if hint or is_narrow_text:
        return hint
    wide = _detect(head, _WIDE_ENCODINGS)
    if wide is None:
        raise ReadError(
            f"{name}: is neither text nor a known format (Parquet, Feather, xlsx, zip, pickle). For text in a rare "
            "encoding, pass encoding=."
        )
    return wide


def _encoding_past_ascii(data: bytes, report: ReadReport) -> str:
    first = int(np.argmax(np.frombuffer(data, np.uint8) > 0x7F))
    start = max(data.rfind(b"\n", 0, first), first - _HEAD_BYTES, 0)
    sample = data[start : start + _SAMPLE_BYTES]
    # chardet rules UTF-8 out at one damaged byte. An incremental decoder lets the last character be cut off.
    as_utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace").decode(sample)
    n_past_ascii = len(as_utf8) - len(as_utf8.encode("ascii", errors="ignore"))
    if as_utf8.count("\ufffd") <= n_past_ascii / 4:
        return "utf-8"
    # Digits, and one name on every row, would mislead its statistics of languages.
    whole_lines = sample[: sample.rfind(b"\n", first - start) + 1] or sample
    words = dict.fromkeys(_WORD_PAST_ASCII.findall(whole_lines))
    # It takes accented capitals for Chinese, in which at least half of a word's bytes are past ASCII.
    is_latin = np.mean(np.frombuffer(b"".join(words), np.uint8) > 0x7F) < _MOST_ACCENTED
    encoding = "cp1252" if is_latin else _detect(b" ".join(words) + b"\n", _LOCAL_ENCODINGS) or "cp1252"
    report.note(f"Text that is not UTF-8 was read as {encoding}. If names look wrong, pass encoding=.")
    return encoding


def _detect(sample: bytes, candidates: tuple[str, ...]) -> str | None:
    import chardet  # it takes longer to load than a small file takes to read

    return chardet.detect(sample, include_encodings=candidates, no_match_encoding=None, compat_names=False)["encoding"]


def line_blocks(pieces: Iterator[bytes], name: str) -> Iterator[Block]:
    """The same text, cut between rows, and within the limits on long and on blank lines."""
    line, n_blank, rest = 1, 0, b""
    for piece, following in itertools.pairwise(itertools.chain(pieces, [None])):
        data, rest = rest + (piece or b""), b""
        is_last = following is None
        if is_last and data and not data.endswith((b"\n", b"\r")):
            data += b"\n"
        if not is_last and data.endswith(b"\r"):  # its LF may open the next piece
            data, rest = data[:-1], b"\r"
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        _check_line_lengths(data, line, name)
        end = len(data) if is_last else _last_row_end(data)
        text, rest = data[:end], data[end:] + rest
        if not text:
            continue
        n_lines = count_lines(text)
        n_blank += _count_blank_lines(text, n_lines)
        n_others = line + n_lines - n_blank
        if n_blank > n_others + limits.MAX_BLANK_LINES:
            raise DataError(
                f"{name}: has over {limits.MAX_BLANK_LINES:,} more blank lines than others, which is the limit. "
                "Check that this is the right file."
            )
        yield Block(line, text)
        line += n_lines


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # several times as fast as bytes.count


def last_line(block: bytes) -> bytes:
    return block[block.rfind(b"\n", 0, -1) + 1 : -1]


def _count_blank_lines(block: bytes, n_lines: int) -> int:
    """Lines of nothing but separators. A block that looks like data is not searched."""
    if len(block) > _SHORT_LINE_BYTES * n_lines and last_line(block).strip(_FILLING):
        return 0
    is_end = np.frombuffer(b"\n" + block.translate(None, _FILLING), np.uint8) == ord("\n")
    return int(np.count_nonzero(is_end[1:] & is_end[:-1]))


def _last_row_end(data: bytes) -> int:
    """Where to cut so as not to split a quoted cell that has line breaks in it."""
    end = data.rfind(b"\n") + 1
    quote = data.rfind(b'"', 0, end)
    if quote >= 0 and end - quote < limits.MAX_LINE_BYTES and data.count(b'"', 0, end) % 2:
        return data.rfind(b"\n", 0, quote) + 1
    return end


def _check_line_lengths(data: bytes, line: int, name: str) -> None:
    start = 0
    while len(data) - start > limits.MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + limits.MAX_LINE_BYTES + 1)
        if end < 0:
            line += data.count(b"\n", 0, start)
            raise DataError(
                f"{name}, line {line}: the line is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes. "
                "Check that this is the right file, with one row a line."
            )
        start = end + 1
