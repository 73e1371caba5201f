"""Damaged, altered, newer and old snapshots."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gym_exec import GymExecError, load_snapshot
from gym_exec.snapshots import SnapshotError
from tests.snapshots.toys import plain_onnx

# Written by the first release, with the actions of the model itself. Never write these again: they must go on loading.
VERSION_1 = Path(__file__).parent / "version_1"
FILES = ["snapshot.json", "weights.safetensors"]


def edit(folder, change, *, reseal=False):
    manifest = json.loads((folder / "snapshot.json").read_text())
    change(manifest)
    if reseal:  # as docs/snapshot-format.md describes it
        del manifest["checksum"]
        text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
        manifest["checksum"] = hashlib.sha256(text.encode()).hexdigest()
    (folder / "snapshot.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_cut_off(saved, name, share):
    os.truncate(saved / name, int((saved / name).stat().st_size * share))
    with pytest.raises(SnapshotError, match=f"is damaged: {name} is cut off"):
        load_snapshot(saved)


@pytest.mark.parametrize("name", FILES)
def test_missing(saved, name):
    (saved / name).unlink()
    with pytest.raises(SnapshotError, match=f"{name} is missing"):
        load_snapshot(saved)


@pytest.mark.parametrize("name", FILES)
def test_any_flipped_bit_is_noticed(saved, name):
    sound, rng = (saved / name).read_bytes(), np.random.default_rng(0)
    for _ in range(300):
        data = bytearray(sound)
        data[rng.integers(len(data))] ^= 1 << rng.integers(5)
        (saved / name).write_bytes(data)
        with pytest.raises(SnapshotError):
            load_snapshot(saved)


@pytest.mark.parametrize(
    ("change", "reseal", "message"),
    [
        (lambda manifest: manifest.update(timestep=1), False, "snapshot.json was altered"),
        (lambda manifest: manifest.pop("checksum"), False, "snapshot.json was altered"),
        (lambda manifest: manifest.update(format_version=2), False, "version 2, from a newer.*Upgrade"),
        (lambda manifest: manifest.clear(), False, "not the manifest of a gym_exec snapshot"),
        (lambda manifest: manifest["files"].update({"../other": {}}), True, "only files of its own folder"),
        (lambda manifest: manifest.pop("files"), True, "only files of its own folder"),
        (lambda manifest: manifest["files"].update({"weights.safetensors": 3}), True, "size and checksum"),
        (lambda manifest: manifest["policy"]["network"]["body"].append({"op": "fft"}), True, "cannot be run.*fft"),
    ],
)
def test_edited_manifest(saved, change, reseal, message):
    edit(saved, change, reseal=reseal)
    with pytest.raises(SnapshotError, match=message):
        load_snapshot(saved)


def test_another_program_can_seal_a_snapshot_and_add_fields(saved):
    edit(saved, lambda manifest: manifest.update(metadata={"é": 1e-7}, signed_by="risk"), reseal=True)
    assert load_snapshot(saved).metadata == {"é": 1e-7}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_line_endings_and_encodings_are_no_alteration(saved, encoding):
    manifest = saved / "snapshot.json"
    manifest.write_bytes(manifest.read_text().replace("\n", "\r\n").encode(encoding))
    (saved / ".DS_Store").touch()
    assert load_snapshot(saved).timestep == 32


def test_a_damaged_newest_snapshot_is_not_silently_replaced_by_an_older(saved, tmp_path):
    for name in ("000001-step-32", "000002-step-32"):
        shutil.copytree(saved, tmp_path / "run" / name)
    os.truncate(tmp_path / "run" / name / "weights.safetensors", 10)
    with pytest.raises(SnapshotError, match=f"{name} is damaged"):
        load_snapshot(tmp_path / "run")


def test_paths_that_people_give(saved, tmp_path):
    for path in (str(saved), saved / "snapshot.json", saved / "weights.safetensors", tmp_path):
        assert load_snapshot(path).path == saved
    (tmp_path / "model.zip").touch()
    (tmp_path / "empty").mkdir()
    for name, message in [("model.zip", "gym-exec export"), ("empty", "holds no snapshot"), ("gone", "not exist")]:
        with pytest.raises(GymExecError, match=message):
            load_snapshot(tmp_path / name)


REPLAY = """
import json, pathlib, sys
for name in ("torch", "stable_baselines3", "sb3_contrib", "onnx", "onnxruntime", "pandas", "numba"):
    sys.modules[name] = None  # importing it now raises
import gym_exec
folder = pathlib.Path(sys.argv[1])
snapshot, state, actions = gym_exec.load_snapshot(folder), None, []
for step in json.loads(folder.with_suffix(".json").read_text()):
    action, state = snapshot.predict(step["observation"], state, step["start"], action_masks=step["masks"])
    actions.append(action.tolist())
print(json.dumps(actions))
"""


@pytest.mark.parametrize("name", ["recurrent", "masked"])
def test_version_1_gives_its_actions_with_torch_blocked(name):
    result = subprocess.run([sys.executable, "-c", REPLAY, VERSION_1 / name], capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode()
    expected = [step["action"] for step in json.loads((VERSION_1 / f"{name}.json").read_text())]
    np.testing.assert_allclose(json.loads(result.stdout), expected, rtol=0, atol=1e-5)


def test_version_1_through_onnx():
    steps = json.loads((VERSION_1 / "custom.json").read_text())
    observations, expected = np.float32([step["observation"] for step in steps]), [step["action"] for step in steps]
    found, _ = load_snapshot(VERSION_1 / "custom").predict(observations)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(plain_onnx(VERSION_1 / "custom")(observations, None, None)[0], found)


def test_a_custom_network_without_onnxruntime_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="pip install onnxruntime"):
        load_snapshot(VERSION_1 / "custom")
