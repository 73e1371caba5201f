"""Learners against markets whose answer is known."""

import numpy as np
import pytest
import torch

import gym_exec
from gym_exec.execution import almgren_chriss, obizhaeva_wang, signal_value_bps
from gym_exec.experiments import OPD, SequenceExtractor, VecTeacher
from gym_exec.snapshots import ExportError, make_snapshot
from tests.execution.support import rough, rough_bars
from tests.training.support import QUICK, record, run, run_without_charts, summary

KNOWN = {"n_bars": 13, "size": 0.05, "volatility": 0.02, "impact_coef": 0.5}
ALMGREN_CHRISS = almgren_chriss(**KNOWN, risk_aversion=0.002).objective_bps


def objectives(tmp_path, *flags, run=run_without_charts):
    run("train", *flags, *QUICK[2:], "--out", tmp_path / "run")
    return summary(tmp_path / "run")["objective_bps"]


@pytest.mark.parametrize(
    ("preset", "optimum", "tolerance"),
    [
        ("almgren_chriss", ALMGREN_CHRISS, 0.01),
        ("obizhaeva_wang", obizhaeva_wang(**KNOWN | {"n_bars": 26}, impact_half_life_bars=8).objective_bps, 0.02),
    ],
)
def test_ppo_finds_the_known_optimum(tmp_path, preset, optimum, tolerance):
    found = objectives(tmp_path, "--preset", preset)
    assert optimum <= found["agent"] <= optimum * (1 + tolerance)
    assert found["twap"] > 1.1 * optimum


def test_ppo_captures_the_planted_signal(tmp_path):
    found = objectives(tmp_path, "--preset", "signal")
    value = signal_value_bps(n_steps=13, size=0.05, volatility=0.02, impact_coef=5, drift_bps=100)
    assert found["twap"] - found["agent"] > 0.7 * value


@pytest.mark.parametrize(
    ("algorithm", "steps"),
    [("MaskablePPO", 60_000), ("RecurrentPPO", 60_000), ("SAC", 50_000), ("TQC", 30_000), ("DQN", 60_000)],
)
def test_every_algorithm_closes_half_of_twaps_gap(tmp_path, algorithm, steps):
    command = run if algorithm.endswith("PPO") else run_without_charts  # a report must explain masks and memory too
    found = objectives(tmp_path, "--preset", "almgren_chriss", "--algo", algorithm, "--steps", steps, run=command)
    assert found["agent"] < (found["twap"] + ALMGREN_CHRISS) / 2


class Teacher:
    """Acts on a column that the student sees, plus one that it does not."""

    def predict(self, observations, **_):
        return 0.3 * observations[:, [9]] + 0.01 * np.tanh(observations[:, [-1]]), None


@pytest.mark.parametrize(("coefficient", "expected"), [(100, 0.3), (0, 0)])
def test_a_student_is_drawn_to_its_teachers_action_for_the_same_state(coefficient, expected):
    env = VecTeacher(gym_exec.make_sb3_env("ExecOrder-v0", 16, **rough(), observations="oracle"), Teacher())
    options = {"n_steps": 16, "learning_rate": 3e-3 if coefficient else 1e-4, "policy_kwargs": {"log_std_init": -2}}
    student = OPD("MlpPolicy", env, distill_coef=coefficient, seed=0, **options).learn(2048)
    observations = env.reset()
    assert observations.shape == (16, 12)
    assert np.mean(student.predict(observations, deterministic=True)[0][:, 0] * observations[:, 9]) == pytest.approx(
        expected, abs=0.06
    )
    assert make_snapshot(student).env_spec["kwargs"]["observations"] == []


def test_opd_ships_the_student_and_never_the_teacher(tmp_path):
    rough_bars(days=8, bars=60).to_csv(tmp_path / "bars.csv", index=False)
    folder = tmp_path / "run"
    run("train", "--algo", "opd", "--bars", tmp_path / "bars.csv", *QUICK, "--set", "snapshots=1", "--out", folder)
    untuned = ("--set", "tuned=false", "--set", "algorithm.n_steps=64", "--steps", 64, "--out", tmp_path / "untuned")
    run("train", "--algo", "opd", "--bars", tmp_path / "bars.csv", "--set", "snapshots=1", *untuned)
    assert record(tmp_path / "untuned/teacher")["status"] == "done"
    assert record(folder / "teacher")["status"] == "done"
    assert gym_exec.load_snapshot(folder / "snapshots").observation_space.shape == (12 + 90,)
    with pytest.raises(gym_exec.GymExecError, match="teacher"):
        run("evaluate", folder / "teacher")
    with pytest.raises(ExportError, match="teacher"):
        run("export", folder / "teacher/model.zip")


def test_the_sequence_extractor_reads_qlibs_days_in_the_order_of_time(real_data):
    layout = real_data / "qlib/layout"
    env = gym_exec.make_sb3_env("ExecOrder-v0", 2, bars=layout, features=layout / "feature", observations="recent_bars")
    torch.manual_seed(0)
    extractor = SequenceExtractor(env.observation_space, env.observation_names, width=8)
    observations = torch.tensor(env.reset(), requires_grad=True)
    features = extractor(observations)
    assert features.shape == (2, 12 + 8 + 8)
    features[:, -8:].sum().backward()
    today, yesterday = observations.grad[0, -2880:].abs().reshape(2, -1)
    assert today[-180:].sum() > yesterday[-180:].sum() > yesterday[:180].sum() > 0
