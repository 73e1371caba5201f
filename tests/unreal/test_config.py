import base64
import json
import re
import shutil
import struct
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gym_exec.errors import ArgumentError, DataError
from gym_exec.unreal import UnrealPPO, attach, read_config, read_networks
from gym_exec.unreal.config import check_sizes
from gym_exec.unreal.schema import ActionNode, ObservationNode, hash_schema, hash_words
from gym_exec.unreal.segments import create, new_guid, read_placements, remove_own
from tests.unreal.support import PATIENT, SHARED_MEMORY, needs_dev_shm


def test_the_real_config_maps_and_gives_the_real_hashes(engine_files):
    file = engine_files / "ue55_config.json"
    config, networks = read_config(file), read_networks(engine_files)
    assert config.compatibility_hashes() == (0x4073062C, 0xF7CB01A4, 0x4A08AF5D, 0x4F9A6228)
    assert config.compatibility_hashes() == tuple(network.compatibility_hash for network in networks)
    assert hash_schema(config.observations, "5.6") == 0xB128B4C2
    assert config.network_bytes == tuple(map(len, networks.files().values()))
    assert (config.dialect, config.settings.policy_batch_size, config.settings.advantage_min) == ("5.5", 2056, -10)
    assert set(config.settings.model_dump(by_alias=True)) - set(json.loads(file.read_text())["PPOSettings"]) == {
        "UseMLflow",
        "IterationsPerSnapshot",
    }
    check_sizes(networks, config)
    placements = read_placements(file, config)
    assert placements["memories"] == ("{EA3791EB-41FF-799C-CFC7-3D8271ECFBDF}", "<f4", (10000, 64))
    assert placements["final_observations"].shape == (1000, 11)
    assert placements["modifiers"].shape == (10000, 0)


@needs_dev_shm
def test_the_real_config_and_networks_go_through_the_link(engine_files, arena):
    config = arena.folder / "LearningAgents" / "Configs" / "real.json"
    config.parent.mkdir(parents=True)
    text = (engine_files / "ue55_config.json").read_text()
    config.write_text(re.sub(r"\{[0-9A-F-]{36}\}", lambda _: new_guid()[0], text))
    real = read_networks(engine_files).files()
    for what, (name, dtype, shape) in read_placements(config, read_config(config)).items():
        if name:
            (SHARED_MEMORY / name).write_bytes(real.get(f"{what}.bin") or np.zeros(shape, dtype).tobytes())
    name = new_guid()[0]
    slots = create(name, 10)
    arena.callback(remove_own, name)
    link = attach(["train.py", "dir", "module", "SharedMemory", name, "1", str(config)], timeouts=PATIENT)
    arena.callback(link.close)
    slots[3] = 1
    with ThreadPoolExecutor() as pool:
        connecting = pool.submit(link.connect)
        for number in range(4):
            while not slots[4] and not connecting.done():
                time.sleep(0.001)
            slots[8], slots[4] = number, 0
        connecting.result()
    assert UnrealPPO(link).snapshot_files() == real


def test_known_hashes():
    sizes = {"VectorSize": 1, "DistributionSize": 2, "EncodedSize": 2}
    look = {**sizes, "Type": "Continuous", "Num": 1, "Index": 0}
    action = ActionNode.model_validate({**sizes, "Type": "And", "Elements": {"Look": look}})
    assert (hash_schema(action, "5.5"), hash_schema(action, "5.6")) == (0x4F9A6228, 0xDAF4BCDE)
    assert (hash_words(0), hash_words(1), hash_words(64, 11, 2)) == (0x48CED841, 0xAB286018, 0x4073062C)


def test_a_hash_that_is_not_established_is_not_guessed(configs):
    with pytest.raises(DataError, match=r"not established for Unreal Engine 5\.5"):
        hash_schema(read_config(configs).actions, "5.5")


@pytest.mark.parametrize(
    ("keys", "vector_size", "encoded_size"),
    [
        ({"Type": "Set", "MaxNum": 4}, 4 * 3 + 4, 2 * 5 + 1),
        ({"Type": "OrExclusive", "EncodingSize": 7}, 3 + 2, 7 + 2),
        ({"Type": "OrInclusive"}, 3 + 3 + 2, 2 * 5 + 2),
        ({"Type": "Encoding", "EncodingSize": 7}, 3, 7),
    ],
)
def test_the_sizes_of_encoded_observations(keys, vector_size, encoded_size):
    leaf = {"Type": "NamedDiscreteInclusive", "ElementNames": ["a", "b", "c"], "VectorSize": 3, "EncodedSize": 3}
    pair = {"Elements": {"A": leaf | {"Index": 1}, "B": leaf | {"Index": 0}}}
    node = keys | (pair if keys["Type"].startswith("Or") else {"Element": leaf})
    node |= {"AttentionHeadNum": 2, "ValueEncodingSize": 5, "VectorSize": vector_size}
    ObservationNode.model_validate(node | {"EncodedSize": encoded_size})
    with pytest.raises(ValueError, match=f"its content makes {encoded_size}"):
        ObservationNode.model_validate(node | {"EncodedSize": encoded_size + 1})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_any_encoding_gives_the_same_config(configs, tmp_path, encoding):
    for file in configs.iterdir():
        text = json.dumps(json.loads(file.read_text()), indent="\t").replace("DA_", "Réseau_")
        (tmp_path / file.name).write_text(text, encoding=encoding, newline="\r\n")
    assert read_config(tmp_path / "data-config.json") == read_config(configs)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("trainer", '"PPO"', '"BehaviorCloning"', "TrainerMethod is 'BehaviorCloning': input should be 'PPO'"),
        ("trainer", "0.1", "NaN", "PPOSettings.EpsilonClip is nan"),
        ("data", '"MaxStepNum": 1000', '"MaxStepNum": -5', r"ReplayBuffers\[0\].MaxStepNum is -5"),
        ("data", '"MaxStepNum": 1000', '"MaxStepNum": 2000000000', "pass the limit"),
        ("data", '"Index": 5', '"Index": 4', "Index values are not 0, 1, 2"),
        ("data", '"Num": 2', '"Num": 3', r"Actions\[0\].Schema.Elements.Tool.Elements.Pick has VectorSize 2"),
    ],
)
def test_errors_name_the_file_and_the_key(configs, tmp_path, file, old, new, message):
    path = shutil.copytree(configs, tmp_path / "Configs") / f"{file}-config.json"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(DataError, match=f"{file}-config.json: .*{message}"):
        read_config(path.parent)


def test_changes_to_settings_are_checked(configs):
    settings = read_config(configs).settings
    changed = settings.replace({"GaeLambda": "0.5"})
    assert (changed.gae_lambda, changed.epsilon_clip, changed.policy_window) == (0.5, 0.1, 16)
    for changes, message in [
        ({"EpsilonClipp": 1}, "Did you mean 'EpsilonClip'"),
        ({"GaeLambda": 2}, "GaeLambda is 2"),
        ({"AdvantageMax": -1}, "above AdvantageMax"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            settings.replace(changes)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["train.py", "dir", "module", "Socket"], "shared-memory communicator"),
        (["train.py", "dir", "module", "SharedMemory", "name", "4", "config.json"], "asks for 4 processes"),
    ],
)
def test_arguments_that_cannot_be_served(argv, message):
    with pytest.raises(ArgumentError, match=message):
        attach(argv)


def test_a_macos_name_is_short_and_the_same_in_either_byte_order():
    guid, name = new_guid("darwin")
    raw = base64.urlsafe_b64decode(name + "==")
    assert len(name) == 22
    assert raw == uuid.UUID(guid).bytes == struct.pack("<4I", *struct.unpack(">4I", raw))
