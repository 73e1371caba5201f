"""``gym-exec calibrate``: the impact coefficient from a desk's own fills."""

from typing import Annotated

import typer

from gym_exec.cli.runs import Calendar


def calibrate(
    fills: Annotated[str, typer.Argument(help="A table of fills: instrument, datetime, side, quantity, price.")],
    bars: Annotated[str, typer.Option(help="Bars of the fills' days, and of some days before.")],
    calendar: Calendar = None,
    impact: Annotated[str, typer.Option(help="sqrt, linear or transient.")] = "sqrt",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An env argument, or a hint such as fills.timezone."),
    ] = None,
) -> None:
    """Fit the impact coefficient and the spread to your own fills, with intervals."""
    from gym_exec.execution.desk import calibration
    from gym_exec.experiments.config.files import parse_settings
    from gym_exec.experiments.config.schema import with_changes

    given = {key.removeprefix("env."): value for key, value in parse_settings(settings or ()).items()}
    arguments = with_changes({"bars": bars, "calendar": calendar, "impact": impact, "fills": {}}, given)
    print(calibration.calibrate(fills, arguments.pop("fills"), **arguments))
