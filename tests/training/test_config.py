"""Config files and ``--set``."""

import pytest

import gym_exec
from gym_exec.experiments.config.files import parse_settings, read_values
from gym_exec.experiments.config.schema import parse_config

YAML = """
env: {bars: data/bars.csv, hours: 09:30-16:00, fee_bps: {NO: 1, "000001": 2}}
splits: {test: [2021-01-04, 2021-03-31]}
algorithm: {name: sac, learning_rate: 3e-4}
steps: 1e5
"""
TOML = """
steps = 100_000
splits.test = [2021-01-04, 2021-03-31]
algorithm = {name = "sac", learning_rate = 3e-4}
[env]
bars = "data/bars.csv"
hours = "09:30-16:00"
fee_bps = {NO = 1, 000001 = 2}
"""


def load(path):
    return parse_config(read_values(path), str(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("a.yaml", YAML), ("a.toml", TOML)], ids=["yaml", "toml"])
def test_both_formats_however_saved_mean_the_same(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    config = load(tmp_path / name)
    bars = str(tmp_path.resolve() / "data/bars.csv")
    assert config.env.arguments == {"bars": bars, "hours": "09:30-16:00", "fee_bps": {"NO": 1, "000001": 2}}
    assert (config.steps, config.splits.test) == (100_000, ("2021-01-04", "2021-03-31"))
    assert config.algorithm.arguments == {"learning_rate": 0.0003}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step: 5", "Did you mean 'steps'"),
        ("splits: {tests: all}", "splits: .*Did you mean 'test'"),
        ("splits: {test: 2021}", "first and a last date"),
        ("steps: many", "steps: .*not 'many'"),
        ("seed: 1\nseed: 2", "line 2.*duplicate"),
        ("env: {fee_bps: {000001: 2}}", "in quotes"),
        ("env: {impact_coef: .nan}", "finite"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("env: &loop {bars: 1, more: *loop}", "itself"),
        ("version: 3", "Upgrade"),
        ("", "keys and values"),
    ],
)
def test_a_bad_config_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(gym_exec.GymExecError, match=f"a.yaml.*{message}"):
        load(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("bars_per_step=5", {"env.bars_per_step": 5}),
        ("participation_cap=None", {"env.participation_cap": None}),
        ("impact=none", {"env.impact": "none"}),
        ("order_size=0.01,0.05", {"env.order_size": [0.01, 0.05]}),
        ("observations=[volume, clock]", {"env.observations": ["volume", "clock"]}),
        ("instrument=000001", {"env.instrument": "000001"}),
        ("instrument=600000", {"env.instrument": "600000"}),
        ("decimal=,", {"env.decimal": ","}),
        ("hours=09:30-11:30,13:00-15:00", {"env.hours": "09:30-11:30,13:00-15:00"}),
        ("algorithm.learning_rate=3e-4", {"algorithm.learning_rate": 0.0003}),
        ("splits.test=2021-01-04,2021-03-31", {"splits.test": ["2021-01-04", "2021-03-31"]}),
        ("bars=__import__('os').getpid()", {"env.bars": "__import__('os').getpid()"}),
    ],
)
def test_settings(setting, expected):
    assert parse_settings([setting]) == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("spread_bps={AAPL:2}", {"AAPL": 2}),
        ("spread_bps={BRK.B:2,*:1.5}", {"BRK.B": 2, "*": 1.5}),
        ("hours={name:09:30-16:00, more: [pov:0.05,a]}", {"name": "09:30-16:00", "more": ["pov:0.05", "a"]}),
    ],
)
def test_a_table_needs_no_spaces_on_the_command_line(setting, expected):
    assert list(parse_settings([setting]).values()) == [expected]


def test_one_baseline_needs_no_list():
    assert parse_config(parse_settings(["baselines=vwap"])).baselines == ("vwap",)


def test_a_folder_beside_a_config_does_not_take_a_signals_place(tmp_path):
    for name in ("signal", "feature"):
        (tmp_path / name).mkdir()
    (tmp_path / "feature/A.pkl").touch()
    (tmp_path / "config.yaml").write_text("env: {features: [signal, feature]}")
    assert read_values(tmp_path / "config.yaml")["env"]["features"] == ["signal", str(tmp_path / "feature")]
