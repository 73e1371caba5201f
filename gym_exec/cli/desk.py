"""``gym-exec plan``, ``analyze`` and ``calibrate``: before and after a desk's own trades."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_exec.cli.runs import Calendar
from gym_exec.errors import ArgumentError

Fills = Annotated[str, typer.Argument(help="A table of fills: instrument, datetime, side, quantity, price.")]
BarsOfFills = Annotated[str, typer.Option(help="Bars of the fills' days, and of some days before.")]
Blotter = Annotated[str | None, typer.Option(help="The parent orders.", show_default="rebuilt from the fills")]
Out = Annotated[Path, typer.Option(help="A new folder for the tables and the report.")]
Preset = Annotated[str | None, typer.Option(help="desk: decide every bar.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An env argument, or a hint such as fills.timezone."),
]


def plan(
    orders: Annotated[str, typer.Argument(help="A table of orders on days still to come.")],
    *,
    bars: Annotated[str, typer.Option(help="Recent bars of the orders' instruments.")],
    out: Out,
    policy: Annotated[str, typer.Option(help="A baseline's name, a run's folder or a snapshot.")] = "best_rule",
    calendar: Calendar = None,
    preset: Preset = None,
    days: Annotated[int | None, typer.Option(help="On how many recent days to replay.", show_default="40")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="An env argument.")] = None,
) -> None:
    """Give the schedule and the expected cost of orders on a day still to come."""
    from gym_exec.desk import planning

    arguments = _arguments(settings, preset, bars=bars, calendar=calendar, policy=policy, days=days, out=out)
    if "orders" in arguments:
        raise ArgumentError("The orders are this command's first argument. Leave --set orders out.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", planning.UnfinishedWarning)  # the result says so itself
        print(f"{planning.plan(orders, **arguments)}\n\nReport: {out / 'report.html'}")


def analyze(
    fills: Fills,
    *,
    bars: BarsOfFills,
    out: Out,
    orders: Blotter = None,
    policy: Annotated[
        str | None, typer.Option(help="A run's folder or a snapshot, to play on the same orders.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="A column to group by; repeatable.", show_default="those with few values")
    ] = None,
    calendar: Calendar = None,
    preset: Preset = None,
    settings: Settings = None,
) -> None:
    """Measure the slippage of your own fills, and compare their schedules with others."""
    from gym_exec.desk import analysis

    arguments = _arguments(settings, preset, bars=bars, orders=orders, calendar=calendar, policy=policy, by=by, out=out)
    arguments.setdefault("fill_hints", _fill_hints(arguments))
    print(f"{analysis.analyze(fills, **arguments)}\n\nReport: {out / 'report.html'}")


def calibrate(
    fills: Fills,
    bars: BarsOfFills,
    calendar: Calendar = None,
    impact: Annotated[str, typer.Option(help="propagator, sqrt, linear, power or transient.")] = "propagator",
    settings: Settings = None,
    orders: Blotter = None,
) -> None:
    """Fit the impact coefficients and the spread to your own orders, with intervals."""
    from gym_exec.desk import calibration

    arguments = _arguments(settings, None, bars=bars, calendar=calendar, impact=impact, orders=orders)
    print(calibration.calibrate(fills, _fill_hints(arguments), **arguments))


def _arguments(settings: list[str] | None, preset: str | None, **flags: Any) -> dict[str, Any]:
    """The preset's rules, under the flags, under ``--set``."""
    from gym_exec.experiments.config import defaults
    from gym_exec.experiments.config.files import parse_settings
    from gym_exec.experiments.config.schema import with_changes

    chosen = defaults.preset(preset) if preset else {}
    rules = {key.removeprefix("env."): value for key, value in chosen.items() if key.startswith("env.")}
    given = {key.removeprefix("env."): value for key, value in parse_settings(settings or ()).items()}
    return with_changes(rules | {name: value for name, value in flags.items() if value is not None}, given)


def _fill_hints(arguments: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(hints := arguments.pop("fills", {}), dict):
        raise ArgumentError(f"fills={hints!r} is no hint. Write one like --set fills.timezone=UTC.")
    return hints
