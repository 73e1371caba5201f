"""``gym-exec data``: see how files are understood, build a store from them, or write examples."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_exec.errors import ArgumentError, DataError

app = typer.Typer(no_args_is_help=True, help="Check your market data, and store it for fast loading.")

Source = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Bars or an order book: files, folders or a glob.")
]
Book = Annotated[bool, typer.Option("--book", help="Read the files as an order book, if they were taken for bars.")]
Calendar = Annotated[str | None, typer.Option(help="An exchange code, such as XNYS. Without it, hours are inferred.")]
Timezone = Annotated[str | None, typer.Option(help="The zone of stamps that name none, if not the exchange's.")]
Hints = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A hint that an error asks for; repeatable.")
]


@app.command()
def check(
    paths: Source,
    calendar: Calendar = None,
    timezone: Timezone = None,
    hints: Hints = None,
    orders: Annotated[str | None, typer.Option(help="Also check these orders against the bars.")] = None,
    book: Book = False,
) -> None:
    """Print what was understood of the bars or the store, and what was dropped or filled."""
    from gym_exec.market.book.source import holds_a_book

    source, given = _one_or_all(paths), _given(calendar, timezone, hints)
    if book or holds_a_book(source, **given):
        from gym_exec.market.book.summary import check_book as check_data
    else:
        from gym_exec.market.bars.summary import check_bars as check_data
    for page in check_data(source, given, orders, progress=sys.stderr.isatty()):
        print(page)


@app.command()
def build(
    paths: Source,
    out: Annotated[Path, typer.Option(help="A new folder for the store, which bars= or book= then opens.")],
    calendar: Calendar = None,
    timezone: Timezone = None,
    hints: Hints = None,
    progress: Annotated[bool | None, typer.Option(help="Show progress bars. By default, only on a terminal.")] = None,
    book: Book = False,
) -> None:
    """Write a memory-mapped store that opens at once and is shared between processes."""
    from gym_exec.market.book.source import holds_a_book
    from gym_exec.market.store import store_format

    if store_format(paths[0]):
        raise ArgumentError(f"{paths[0]} is already a store. To change it, build a new one from the original files.")
    source, given = _one_or_all(paths), _given(calendar, timezone, hints)
    progress = sys.stderr.isatty() if progress is None else progress
    if book or holds_a_book(source, **given):
        from gym_exec.market.book.summary import store_book

        argument, summary = "book", store_book(source, given, out.expanduser(), progress=progress)
    else:
        from gym_exec.market.bars.summary import store_bars

        argument, summary = "bars", store_bars(source, given, out.expanduser(), progress=progress)
    print(f"{summary}\nWrote {out}. Open it with {argument}={str(out)!r}.")


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The folder for the three CSV files.")] = Path("demo")) -> None:
    """Write synthetic bars, orders and fills, to show the expected form."""
    from gym_exec._atomic import write_atomically
    from gym_exec.market.bars.demo import demo_tables

    files = {out / f"{name}.csv": table.to_csv(index=False).encode() for name, table in demo_tables().items()}
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                raise ArgumentError(f"{path} already exists, with other content. Choose another folder with --out.")
        out.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            write_atomically(path, content)
            print(f"Wrote {path}:", *content.decode().splitlines()[:3], "...", sep="\n  ")
    except OSError as error:
        raise DataError(f"{out} could not be written: {error.strerror}. Choose another folder with --out.") from error


def _one_or_all(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def _given(calendar: str | None, timezone: str | None, hints: list[str] | None) -> dict[str, Any]:
    from gym_exec.experiments.config.files import parse_settings

    given = {key.removeprefix("env."): value for key, value in parse_settings(hints or ()).items()}
    return {"calendar": calendar, "timezone": timezone, **given}
