"""``gym-exec sim``: tools for the authors of external simulators."""

from typing import Annotated

import typer

from gym_exec.errors import ArgumentError

app = typer.Typer(no_args_is_help=True, help="Tools for writing a simulator for ExternalSim-v0.")


@app.command()
def include() -> None:
    """Print the folder that holds gym_exec_sim.h."""
    from gym_exec.sim.build import include_dir

    print(include_dir())


@app.command()
def check(
    command: Annotated[list[str] | None, typer.Argument(help="The simulator and its arguments, after --.")] = None,
    agents: Annotated[int, typer.Option(help="How many agents to ask for.")] = 2,
    steps: Annotated[int, typer.Option(help="The length of each trial run.")] = 1000,
    timeout_s: Annotated[float, typer.Option(help="How long to wait for an answer or a ping.")] = 60.0,
    address: Annotated[str | None, typer.Option(help="With no command, wait here for a simulator.")] = None,
) -> None:
    """Test a simulator's conformance, and time it apart from the link. Exits with 1 if a check fails."""
    from gym_exec.sim.check import check_simulator
    from gym_exec.sim.launch import Settings

    if not command and not address:
        raise ArgumentError("Name the simulator, as in: gym-exec sim check -- ./my_simulator --its-option")
    settings = Settings(command=command or None, address=address, timeout_s=timeout_s)
    failures = 0
    for finding in check_simulator(settings, n_agents=agents, n_steps=steps):
        print(f"{finding.verdict:<5} {finding.topic:<18} {finding.detail}", flush=True)
        if finding.verdict == "FAIL":
            failures += 1
    print(f"{failures} check(s) failed." if failures else "The simulator conforms.")
    raise typer.Exit(1 if failures else 0)
