import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gym_exec.cli import app
from tests.programs import ROOT
from tests.sim.support import raw, served


def check(*command, steps=50):
    result = CliRunner().invoke(app, ["sim", "check", "--steps", str(steps), "--", *command], catch_exceptions=False)
    return result.exit_code, result.output


def test_a_sound_simulator_conforms(probe):
    status, output = check(probe)
    assert (status, output.splitlines()[-1]) == (0, "The simulator conforms.")
    assert {line.split()[0] for line in output.splitlines()[:-1]} == {"ok"}
    assert "autoreset" in output


def test_every_kind_of_space_can_be_checked(monkeypatch):
    monkeypatch.chdir(ROOT)
    status, output = check(*served("tests.sim.envs:Mirror-v0"))
    assert status == 0, output


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("outside", r"observations +observation\['echo'\]\[0\] of agent 0 is 6 on step 1; .* from -5 to 5"),
        ("nan", "rewards +the reward of agent 0 is nan on step 1"),
        ("stuck", "masks +the mask of agent 0 allows no choice"),
        ("unseeded", "same seed +the trajectory differs from step 1"),
        ("linger", "exit +it stayed"),
    ],
)
def test_each_fault_is_found(probe, fault, finding):
    status, output = check(probe, fault)
    assert status == 1
    assert re.search(f"FAIL +{finding}", output), output


def test_the_simulators_time_is_not_blamed_on_the_link(probe):
    output = check(probe, "slow", "3", steps=1)[1]  # The third step is the timed replay's only one.
    simulator, link = (
        float(re.search(rf"{side} time +([\d,.]+)", output)[1].replace(",", "")) for side in ("simulator", "link")
    )
    assert simulator >= 500_000
    assert link < simulator


def test_the_command_line_finds_the_header_and_reports_a_dead_simulator_without_a_traceback():
    command = [str(Path(sys.executable).with_name("gym-exec")), "sim"]
    assert (Path(subprocess.check_output([*command, "include"], text=True).strip()) / "gym_exec_sim.h").is_file()
    done = subprocess.run([*command, "check", "--", sys.executable, "-V"], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert re.fullmatch(r"Error: The simulator .* exited with status 0 before it connected\.\n", done.stderr)


def test_a_time_that_the_simulator_does_not_report_is_not_given_as_zero():
    _, output = check(*raw(), steps=5)
    assert re.search("note +simulator time +not reported", output), output
    assert float(re.search(r"step time +([\d,.]+) us", output)[1].replace(",", "")) > 0
    assert "link time" not in output
