"""``load_experiment``: what it runs, how files find one another, and what a failure leaves."""

import codecs
import sys

import gymnasium as gym
import pytest

from gym_exec import GymExecError, load_experiment
from gym_exec.experiments.plugins import registry
from tests.experiments_folder.support import write_files

CARTPOLE = "gymnasium.envs.classic_control:CartPoleEnv"


def env_file(name):
    return f"import gymnasium\ngymnasium.register({name!r}, {CARTPOLE!r})\n"


def model_file(name, body="VALUE = 1"):
    return f"{body}\nfrom gym_exec.experiments import register_model\nregister_model({{{name!r}: lambda: VALUE}})\n"


def failure(folder):
    with pytest.raises(GymExecError) as caught:
        load_experiment(folder)
    return str(caught.value)


def test_runs_files_in_order_and_only_once(tmp_path, capsys):
    run = ["envs/__init__.py", "envs/a.py", "envs/b/__init__.py", "envs/c d-2.py"]
    run += ["models/a.py", "algorithms/a.py", "preprocessors/a.py"]
    left = ["top.py", "other/a.py", "envs/_helper.py", "envs/._a.py", "envs/b/inner.py", "envs/a.py.bak"]
    write_files(tmp_path, {name: f"print({name!r})" for name in reversed(run + left)})
    first = load_experiment(tmp_path)
    assert load_experiment(str(tmp_path / "envs" / "..")) is first
    assert capsys.readouterr().out.splitlines() == run


def test_says_which_file_gave_each_name(tmp_path):
    files = {
        "envs/a.py": "import z",
        "envs/z.py": f"from gymnasium.envs.registration import register\nregister(id='Z-v0', entry_point={CARTPOLE!r})",
        "envs/n.py": "import gymnasium.envs.registration as r\nwith r.namespace('desk'): r.register('N-v1', 'x:Y')",
        "models/m.py": model_file("m"),
        "algorithms/lazy.py": "from gym_exec.experiments import *\nregister_algorithm({'one': 'a:B', 'two': 'c:D'})",
        "preprocessors/p.py": "from gym_exec.experiments import register_preprocessor as r\n@r('p')\nclass P: ...",
    }
    found = load_experiment(write_files(tmp_path, files))
    assert found.envs == {"Z-v0": tmp_path / "envs/z.py", "desk/N-v1": tmp_path / "envs/n.py"}
    assert found.models == {"m": tmp_path / "models/m.py"}
    assert found.algorithms == dict.fromkeys(["one", "two"], tmp_path / "algorithms/lazy.py")
    assert found.preprocessors == {"p": tmp_path / "preprocessors/p.py"}
    assert registry.find("preprocessor", "p").__name__ == "P"
    assert gym.register is gym.envs.registration.register
    assert gym.register.__module__ == "gymnasium.envs.registration"


@pytest.mark.parametrize(
    ("statement", "value"),
    [
        ("from helper import VALUE", "sibling"),
        ("from helper import *", "sibling"),
        ("import os, helper; VALUE = helper.VALUE", "sibling"),
        ("import helper as h; VALUE = h.VALUE", "sibling"),
        ("from .helper import VALUE", "sibling"),
        ("from . import helper; VALUE = helper.VALUE", "sibling"),
        ("from envs.helper import VALUE", "cousin"),
        ("from ..envs.helper import VALUE", "cousin"),
        ("import envs.helper; VALUE = envs.helper.VALUE", "cousin"),
        ("import envs.helper as h; VALUE = h.VALUE", "cousin"),
        ("from shared import VALUE", "top"),
        ("import json; VALUE = json.loads('7')", 7),  # the file is json.py itself
    ],
)
def test_files_import_one_another(tmp_path, statement, value):
    files = {"models/helper.py": "sibling", "envs/helper.py": "cousin", "shared.py": "top"}
    files = {name: f"VALUE = {word!r}" for name, word in files.items()}
    path = list(sys.path)
    load_experiment(write_files(tmp_path, files | {"models/json.py": model_file("m", statement)}))
    assert registry.find("model", "m")() == value
    assert sys.path == path
    assert not {"helper", "envs", "models", "shared"} & sys.modules.keys()


def test_two_folders_may_use_the_same_file_names(tmp_path):
    for name in ("a", "b"):
        files = {"models/helper.py": f"VALUE = {name!r}", "models/net.py": model_file(name, "from helper import VALUE")}
        load_experiment(write_files(tmp_path / name, files))
    assert [registry.find("model", name)() for name in ("a", "b")] == ["a", "b"]


@pytest.mark.parametrize("entry_point", ["Own", "'own:Own'", "'envs.own:Own'", "f'{__name__}:Own'"])
def test_an_entry_point_may_name_the_folders_own_module(tmp_path, entry_point):
    registration = f"gym.register('Own-v0', {entry_point})\n"
    definition = "class Own(gym.envs.classic_control.CartPoleEnv): ...\n"
    body = definition + registration if entry_point == "Own" else registration + definition
    head = "import gymnasium as gym, gymnasium.envs.classic_control\n"
    load_experiment(write_files(tmp_path, {"envs/own.py": head + body}))
    assert type(gym.make("Own-v0").unwrapped).__name__ == "Own"


def test_a_lazy_algorithm_is_untouched_until_it_is_used(tmp_path, capsys):
    lazy = """
        from gym_exec.experiments import register_algorithm
        register_algorithm({"by_path": "_heavy:Heavy", "broken": "_heavy:Absent", "not_a_class": lambda: 3})
        @register_algorithm("by_function")
        def load():
            from _heavy import Heavy
            return Heavy
    """
    files = {"algorithms/lazy.py": lazy, "algorithms/_heavy.py": "print('loaded')\nclass Heavy: ..."}
    load_experiment(write_files(tmp_path, files))
    assert capsys.readouterr().out == ""
    assert registry.find("algorithm", "by_path") is registry.find("algorithm", "by_function")
    assert capsys.readouterr().out == "loaded\n"
    with pytest.raises(GymExecError, match=r"'broken' of .*lazy\.py .*'algorithms\._heavy' has no attribute 'Absent'"):
        registry.find("algorithm", "broken")
    with pytest.raises(GymExecError, match="must be a class or a function that returns one; got 3"):
        registry.find("algorithm", "not_a_class")
    with pytest.raises(GymExecError, match="Did you mean 'by_path'"):
        registry.find("algorithm", "by_pth")


@pytest.mark.parametrize(
    ("text", "place", "reason"),
    [
        ("\n\n1 / 0", "bad.py, line 3", "ZeroDivisionError: division by zero."),
        ("x = 1\ndef f(:", "bad.py, line 2", "SyntaxError: invalid syntax."),
        ("import absent_library", "bad.py, line 1", "ModuleNotFoundError: No module named 'absent_library'."),
        ("import json\njson.loads('')", "bad.py, line 2", "JSONDecodeError"),
        ("import _deep", "_deep.py, line 2", "KeyError: 'deep'."),
        ("raise SystemExit", "bad.py, line 1", "SystemExit."),
        ("\nimport gymnasium\ngymnasium.register('B-v0', 'bad:Absent')", "bad.py, line 3", "AttributeError"),
        ("from gym_exec.experiments import *\n@register_model\nclass M: ...", "bad.py, line 2", "A model needs a name"),
        ("x = 1".encode("utf-16"), "bad.py, line 1", "This is not UTF-8 text."),
        ("x = 1\ny = 'é'".encode("cp1252"), "bad.py, line 2", "This is not UTF-8 text."),
    ],
)
def test_a_failure_is_named_with_its_line_and_leaves_nothing(tmp_path, text, place, reason):
    files = {"envs/e.py": env_file("E-v0"), "models/m.py": model_file("m"), "algorithms/_deep.py": "a = {}\na['deep']"}
    write_files(tmp_path, files | {"algorithms/bad.py": text if isinstance(text, bytes) else text.encode()})
    ids, modules = set(gym.registry), set(sys.modules)
    assert failure(tmp_path).startswith(f"{tmp_path / 'algorithms' / place}: {reason}")
    assert set(gym.registry) == ids
    assert "m" not in registry.ENTRIES["model"]
    assert not [name for name in sys.modules.keys() - modules if name.startswith("gym_exec_experiment")]

    mended = load_experiment(write_files(tmp_path, {"algorithms/bad.py": ""}))
    assert (list(mended.envs), list(mended.models)) == (["E-v0"], ["m"])


def test_a_library_keeps_what_it_registered_even_from_a_venv_in_the_folder(tmp_path, monkeypatch):
    library = env_file("Library-v0") + "def fail(): raise OSError('no licence')"
    write_files(tmp_path, {".venv/an_env_library.py": library, "envs/e.py": "import an_env_library as a\na.fail()"})
    monkeypatch.syspath_prepend(tmp_path / ".venv")
    assert failure(tmp_path).startswith(f"{tmp_path / 'envs/e.py'}, line 2: OSError")
    assert "Library-v0" in gym.registry
    assert load_experiment(write_files(tmp_path, {"envs/e.py": "import an_env_library"})).envs == {}
    del sys.modules["an_env_library"]


@pytest.mark.parametrize("text", [env_file("Twice-v0"), model_file("twice")], ids=["env", "model"])
@pytest.mark.parametrize("second", ["one/models/b.py", "two/models/a.py"])
def test_a_name_registered_twice_names_both_files(tmp_path, text, second):
    write_files(tmp_path, {"one/models/a.py": text, second: text})
    if second.startswith("two"):
        load_experiment(tmp_path / "one")
    assert f"twice: by {tmp_path / 'one/models/a.py'} and by {tmp_path / second}." in failure(tmp_path / second[:3])


def test_an_installed_env_is_not_replaced(tmp_path):
    spec = gym.spec("ExecOrder-v0")
    assert "by an installed package" in failure(write_files(tmp_path, {"envs/e.py": env_file("ExecOrder-v0")}))
    assert gym.spec("ExecOrder-v0") is spec


def test_reads_a_file_as_windows_saves_it(tmp_path):
    text = codecs.BOM_UTF8 + model_file("m", "VALUE = 'é'").replace("\n", "\r\n").encode()
    load_experiment(write_files(tmp_path / "my experiment [1]", {"models/m.py": text}))
    assert registry.find("model", "m")() == "é"


def test_refuses_what_is_no_experiment(tmp_path):
    assert "is not a folder" in failure(tmp_path / "absent")
    assert "has none of envs/" in failure(tmp_path)
    assert "has a dot in its name" in failure(write_files(tmp_path, {"envs/v1.2.py": ""}))
