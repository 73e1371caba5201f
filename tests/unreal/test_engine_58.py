"""What engine 5.8 adds: a moved config, three kinds of policy, convolutions, and automatic normalisation."""

import json
import shutil

import numpy as np
import pytest
from stable_baselines3.common.callbacks import ConvertCallback

from gym_exec.errors import DataError
from gym_exec.unreal import Network, UnrealPPO, read_config
from gym_exec.unreal.layers import make_layer
from gym_exec.unreal.normalization import Normalizer
from gym_exec.unreal.schema import ObservationNode
from tests.unreal.support import TINY, layer_zoo, settings_option, trained_score


def test_the_request_for_the_cpu_and_tensorboard_is_heard(arena):
    top = '--top="Device": "CPU", "UseTensorBoard": true, "UseMLflow": false, "MLflowTrackingUri": ""'
    link, _ = arena.connected(top, settings_option({"IterationsPerSnapshot": 50}), dialect="5.8")
    settings = link.config.settings
    assert (link.config.dialect, settings.device, settings.use_tensor_board) == ("5.8", "CPU", True)
    assert settings.iterations_per_snapshot == 50
    assert UnrealPPO(link).tensorboard_log == str(link.folder / "tensorboard")
    with pytest.warns(UserWarning, match="hashes are assumed to be 5.6's"):
        link.config.compatibility_hashes()


def test_what_is_unknown_is_named(arena, tmp_path):
    configs = arena.connected("--task=sensors", dialect="5.8")[0].folder / "Configs"

    def changed(file, old, new):
        path = shutil.copytree(configs, tmp_path / "Configs", dirs_exist_ok=True) / f"{file}-config.json"
        path.write_text(path.read_text().replace(old, new, 1))
        return read_config(path)

    for file, old, new, message in [
        ("trainer", '"GPU"', '"TPU"', "Device is 'TPU'"),
        ("data", '"Manual"', '"AutoWhiten"', "Normalization is 'AutoWhiten'"),
        ("data", '"Conv2d"', '"Conv3d"', "Image.Type is 'Conv3d'"),
        ("data", '"InputLength": 4', '"InputLength": 5', "Rays convolves 5 values, but its Element gives 4"),
        ("data", '"KernelSize": 2', '"KernelSize": 9', "a kernel of 9"),
    ]:
        with pytest.raises(DataError, match=message):
            changed(file, old, new)
    with pytest.warns(UserWarning, match=r"not known, and have no effect: \['TargetKL'\]"):
        changed("trainer", '"PPOSettings": {', '"PPOSettings": {"TargetKL": 1')
    with (
        pytest.warns(UserWarning, match="hashes"),
        pytest.raises(DataError, match=r"hash of a NamedSparse observation"),
    ):
        read_config(configs).compatibility_hashes()
    with pytest.raises(DataError, match="Conv2d has the unknown padding mode 1"):
        make_layer("Conv2d", **layer_zoo()["Conv2d"].fields | {"mode": 1})


@pytest.mark.parametrize("cell", ["LearningAgentsGRU", "StandardGRU"])
def test_both_cells_learn_to_remember(arena, cell):
    assert trained_score(arena, 8_000, "--task=recall", f"--cell={cell}", dialect="5.8") > 0.99


def test_convolutions_learn(arena):
    with pytest.warns(UserWarning, match="convolution beside other observations"):
        assert trained_score(arena, 10_000, "--task=sensors", "--cell=NoMemoryCell", dialect="5.8") > 0.8


@pytest.mark.parametrize(("normalization", "is_solved"), [("AutoPerDimension", True), ("Manual", False)])
def test_raw_units_are_learned_only_with_automatic_normalization(arena, normalization, is_solved):
    options = ["--units=1000", "--cell=NoMemoryCell", f"--normalization={normalization}"]
    score = trained_score(arena, 15_000, *options, dialect="5.8")
    assert score > 10.5 if is_solved else score < 7


def test_the_statistics_cover_every_batch_and_survive_a_save(arena, tmp_path):
    options, seen = ["--units=1000", "--normalization=AutoShared", *TINY], []

    def learn(model, steps):
        record = ConvertCallback(lambda known, _: known["batch"] in seen or seen.append(known["batch"]) or True)
        return model.learn(steps, record, reset_num_timesteps=False)

    def scaling(model):
        fields = model.networks.encoder.root.children()[0].fields
        return fields["scale"][0], fields["mean"][0]

    model = learn(UnrealPPO(arena.connected(*options, dialect="5.8")[0]), 1)
    assert model._n_updates == 0  # The first batch was played on raw units.
    learn(model, 1).save(tmp_path / "model")
    loaded = learn(UnrealPPO.load(tmp_path / "model", arena.connected(*options, dialect="5.8")[0]), 1)
    values = np.concatenate([batch.observations[:, 0] for batch in seen]).astype(float)
    assert (len(seen), loaded._n_updates) == (3, 4)
    assert scaling(loaded) == pytest.approx((1 / values.std(), -values.mean() / values.std()))
    restarted = UnrealPPO(arena.connected(*options, dialect="5.8")[0], networks=loaded.networks).learn(1)
    assert (scaling(restarted), restarted._n_updates) == (scaling(loaded), 2)


def test_a_normalization_that_cannot_be_served_is_named(arena):
    link, _ = arena.connected("--normalization=AutoDimensionAverage", dialect="5.8")
    with pytest.raises(DataError, match=r"Observations\.Self asks for the normalisation AutoDimensionAverage"):
        UnrealPPO(link)
    link, _ = arena.connected("--normalization=AutoShared", dialect="5.8")
    with pytest.raises(DataError, match="its encoder is a Copy"):
        UnrealPPO(link, networks=link.networks._replace(encoder=Network(make_layer("Copy", n=2), 0)))


def test_automatic_actions_get_a_warning(arena):
    link, _ = arena.connected(dialect="5.8")
    actions = json.loads(link.config.actions.model_dump_json(by_alias=True, exclude_unset=True))
    actions["Elements"]["Move"]["Normalization"] = "AutoShared"
    vars(link.config)["actions"] = type(link.config.actions).model_validate(actions)
    with pytest.warns(UserWarning, match=r"Actions\.Move: automatic normalisation needs recorded actions"):
        UnrealPPO(link)


def leaf(n, normalization, **more):
    return {"Type": "Continuous", "Num": n, "VectorSize": n, "EncodedSize": n, "Normalization": normalization, **more}


@pytest.mark.parametrize(
    ("kind", "rows", "expected"),
    [
        # Two values a slot, then the flags. The slots that are present hold (1, 7), (5, 7) and (3, 7).
        ("Set", [[1, 7, 5, 7, 0, 0, 1, 1, 0], [3, 7, 0, 0, 0, 0, 1, 0, 0]], [([3, 7], [(8 / 3) ** 0.5, 1])]),
        ("OrExclusive", [[1, 7, 0, 1, 0], [5, 7, 0, 1, 0], [2, 4, 6, 0, 1]], [([3, 7], [2, 1]), (4, (8 / 3) ** 0.5)]),
        ("OrInclusive", [[1, 7, 0, 0, 0, 1, 0], [5, 7, 2, 4, 6, 1, 1]], [([3, 7], [2, 1]), (4, (8 / 3) ** 0.5)]),
    ],
)
def test_absent_elements_do_not_count(kind, rows, expected):
    template = layer_zoo()[f"Aggregate{kind}"]
    two, three = (make_layer("Denormalize", n=n, mean=np.zeros(n, "f4"), scale=np.ones(n, "f4")) for n in (2, 3))
    template.fields |= {"element": two} if kind == "Set" else {"layers": [two, three]}
    pair = {"A": leaf(2, "AutoPerDimension", Index=0), "B": leaf(3, "AutoShared", Index=1)}
    node = {"Element": leaf(2, "AutoPerDimension"), "MaxNum": 3} if kind == "Set" else {"Elements": pair}
    node |= {"Type": kind, "AttentionHeadNum": 2, "ValueEncodingSize": 3, "EncodingSize": 3}
    node |= {"VectorSize": template.input_size, "EncodedSize": template.output_size}
    encoder = Network(template, 0).to_torch()
    normalizer, rows = Normalizer(ObservationNode.model_validate(node), encoder.root, {}), np.array(rows, "f4")
    assert not normalizer.are_first_values(0 * rows)  # With every element absent, there is no reason not to train.
    assert normalizer.are_first_values(rows)
    normalizer.update(rows)
    assert not normalizer.are_first_values(rows)
    for layer, (mean, deviation) in zip(encoder.to_network().root.children(), expected, strict=False):
        np.testing.assert_allclose(layer.fields["scale"], 1 / np.array(deviation), rtol=1e-6)
        np.testing.assert_allclose(layer.fields["mean"], -np.array(mean) / deviation, rtol=1e-6)
