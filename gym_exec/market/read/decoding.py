"""Any text file as blocks of whole lines in UTF-8, with LF line ends."""

import codecs
import re
from collections.abc import Iterator

import numpy as np

from gym_exec.errors import DataError
from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member
from gym_exec.market.read.report import ReadReport

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FILLING = b' \t,;|"'
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def utf8_pieces(member: Member, encoding: str | None, report: ReadReport) -> Iterator[bytes]:
    """The text in UTF-8, cut anywhere. Bytes that do not decode become U+FFFD, and spoil only their own row."""
    data = member.stream.read(limits.TEXT_BLOCK_BYTES)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), encoding) or _wide_encoding(data)
    head = data[:4096]
    if encoding is None and len(_CONTROL.findall(head)) > max(len(head) // 20, 2):
        raise DataError(f"{member.name}: is neither text nor a known format (Parquet, Feather, xlsx, zip, pickle).")
    data, decoder = data.removeprefix(codecs.BOM_UTF8), None
    while data:
        # The encoding shows only at the first byte past ASCII, which may come late.
        if decoder is None and (encoding not in (None, "utf-8") or not data.isascii()):
            encoding = encoding or _guess(data, report)
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        yield decoder.decode(data).encode() if decoder else data
        data = member.stream.read(limits.TEXT_BLOCK_BYTES)
    if decoder and (rest := decoder.decode(b"", final=True)):
        yield rest.encode()


def line_blocks(pieces: Iterator[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """The number of a block's first line, and the block, which ends with a line end."""
    line, rest, blanks = 1, b"", 0
    piece = next(pieces, None)
    while piece is not None:
        following = next(pieces, None)
        data, held = rest + piece, b""
        if b"\r" in data:
            if following is not None and data.endswith(b"\r"):  # its LF may open the next piece
                data, held = data[:-1], b"\r"
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if following is None and data and not data.endswith(b"\n"):
            data += b"\n"
        _check_line_lengths(data, line, name)
        end = len(data) if following is None else _last_row_end(data)
        block, rest, piece = data[:end], data[end:] + held, following
        if block:
            n_lines = count_lines(block)
            blanks += _count_blank_lines(block, n_lines)
            if blanks > limits.MAX_BLANK_LINES + (line + n_lines - blanks):
                raise DataError(
                    f"{name}: has over {limits.MAX_BLANK_LINES:,} more blank lines than others, which is the limit. "
                    "Check that this is the right file."
                )
            yield line, block
            line += n_lines


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # several times as fast as bytes.count


def _count_blank_lines(block: bytes, n_lines: int) -> int:
    """Lines of nothing but separators. A block that looks like data is not searched."""
    if 16 * n_lines < len(block) and block[block.rfind(b"\n", 0, -1) + 1 :].strip(_FILLING + b"\n"):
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


def _wide_encoding(data: bytes) -> str | None:
    """UTF-16 with no byte-order mark shows in the zero beside each digit."""
    head = data[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _guess(data: bytes, report: ReadReport) -> str:
    first = re.search(rb"[\x80-\xff]", data)
    start = first.start() if first else 0
    sample = data[start : start + 65536]
    # An incremental decoder lets a character be cut off at the end of the sample.
    as_utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace").decode(sample)
    if 4 * as_utf8.count("\ufffd") <= sum(1 for character in as_utf8 if character > "\x7f"):
        return "utf-8"
    runs = re.findall(rb"[\x80-\xff]+", sample)
    chinese = [c for c in codecs.getincrementaldecoder("gb18030")(errors="replace").decode(sample) if c > "\x7f"]
    common = len("".join(chinese).encode("gb2312", errors="ignore")) // 2
    if common > 0.8 * len(chinese) and "\ufffd" not in chinese:
        encoding = "gb18030"
    elif sum(map(len, runs)) < 1.5 * len(runs):  # lone accents among ASCII letters
        encoding = "cp1252"
    else:
        import charset_normalizer

        match = charset_normalizer.from_bytes(sample[: sample.rfind(b"\n") + 1] or sample).best()
        encoding = match.encoding if match and not match.encoding.startswith("utf") else "cp1252"
    report.note(f"Text that is not UTF-8 was read as {encoding}. If names look wrong, pass encoding=.")
    return encoding
