"""Bounds on what is read. They stand far above real use, so that a wrong or hostile file is refused quickly."""

MIB = 1 << 20

MAX_LINE_BYTES = MIB
# An archive may always unpack to the first figure, and past it to this many times its own size.
FREE_UNPACKED_BYTES = 256 * MIB
MAX_UNPACK_RATIO = 200
# For what cannot be streamed: a JSON document, a workbook, or a binary file inside an archive.
MAX_WHOLE_BYTES = 2048 * MIB
MAX_HEADER_ROWS = 100
MAX_BLANK_LINES = 1_100_000  # more than the other lines; a spreadsheet can end in this many
MAX_NAME_CHARS = 256

TEXT_BLOCK_BYTES = 4 * MIB
BATCH_ROWS = 1 << 17
CHUNK_ROWS = 1 << 19
