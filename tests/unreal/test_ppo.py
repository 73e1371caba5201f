import math

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.save_util import save_to_zip_file

from gym_exec.callbacks import SnapshotCallback
from gym_exec.errors import DataError, UsageError
from gym_exec.sim import SimulatorExited
from gym_exec.unreal import Batch, UnrealPPO, read_config, read_networks
from gym_exec.unreal.batch import trim
from gym_exec.unreal.policy import choose_actions, evaluate_actions
from gym_exec.unreal.update import Update, cut_windows, estimate_advantages
from tests.unreal.support import TINY, give_cue, last_words, settings_option, trained_score


@pytest.mark.parametrize("dialect", ["5.5", "5.6"])
@pytest.mark.parametrize("memory", [0, 8])
def test_it_solves_the_control_task(arena, dialect, memory):
    # The best possible is 11.64. Standing still gives 5.0.
    assert trained_score(arena, 14_000, f"--memory={memory}", f"--seed={dialect[-1]}", dialect=dialect) > 10.7


def test_a_task_that_needs_memory_is_solved_only_with_it(arena):
    assert trained_score(arena, 8_000, "--task=recall", "--memory=8") > 0.99
    assert trained_score(arena, 8_000, "--task=recall", "--memory=0") < 0.6


def test_it_learns_masked_composite_actions(arena):
    assert trained_score(arena, 14_000, "--task=composite", "--memory=0") > 0.95


@pytest.mark.parametrize(("task", "dialect"), [("composite", "5.6"), ("composite", "5.5"), ("reach", "5.6")])
def test_log_probabilities_are_those_of_the_games_own_draws(arena, task, dialect):
    link, _ = arena.connected(f"--task={task}", "--reward-log-probability", dialect=dialect)
    model = UnrealPPO(link)
    with torch.no_grad():
        for parameter in model.policy.decoder.parameters():
            parameter += 0.5 * torch.randn_like(parameter)
    link.receive()
    link.send(model.networks)
    batch = link.receive()
    update = Update(model.policy, batch, model.settings)
    assert batch.modifiers.any() == ((task, dialect) == ("composite", "5.6"))
    np.testing.assert_allclose(update.log_probs, batch.rewards, atol=1e-4)
    update.policy_loss()  # This plays whole windows again, where the above took single steps.
    assert abs(update.metrics()["approx_kl"]) < 1e-6
    assert update.metrics()["memory_error"] < 1e-5


def test_entropy_is_the_mean_surprise_of_samples(configs):
    schema, count = read_config(configs).actions, 40_000
    torch.manual_seed(0)
    parameters = (torch.randn(schema.distribution_size) / 2).expand(count, -1)
    actions = choose_actions(schema, parameters, deterministic=False)
    log_probs, entropies = evaluate_actions(schema, parameters, actions, torch.zeros(count, schema.modifier_width))
    assert entropies[0].item() == pytest.approx(-log_probs.mean().item(), abs=0.04)


def test_a_masked_category_leaves_the_softmax(configs):
    gear = read_config(configs).actions.elements["Gear"]
    logits, chosen = torch.tensor([0.0, 9.0, 0.0], requires_grad=True), torch.tensor([1.0, 0, 0])
    log_prob, entropy = evaluate_actions(gear, logits, chosen, torch.tensor([1.0, 0, 1, 0]))
    assert (log_prob.item(), entropy.item()) == pytest.approx((-math.log(2), math.log(2)))
    sum(evaluate_actions(gear, logits, chosen, torch.ones(4))).backward()  # all masked
    assert logits.grad.tolist() == [0, 0, 0]


def two_episodes():
    """Of three steps, truncated, and of two, terminated. Observations count the rows."""
    rows, finals = np.arange(5.0)[:, None], np.array([[30.0], [50.0]])
    return Batch(*[rows] * 4, np.ones(5), np.array([3, 2]), np.array([False, True]), finals, finals, np.zeros(2, bool))


def test_only_truncated_episodes_are_bootstrapped():
    advantages = estimate_advantages(two_episodes(), np.array([1.0, 2, 4, 2, 6]), np.array([10, 100]), 0.5, 0.5)
    # The one-step errors are 1, 1, 2 and 2, -5. Each advantage adds a quarter of the next.
    assert advantages.tolist() == [1.375, 1.5, 2, 0.75, -5]


def test_windows_stay_within_episodes():
    rows, real = cut_windows(two_episodes(), 2)
    assert rows.T.tolist() == [[0, 1], [2, 2], [3, 4]]
    assert real.T.tolist() == [[True, True], [True, False], [True, True]]


def test_trimming_moves_the_final_state():
    batch = trim(two_episodes(), 1, 1)
    assert (batch.observations.tolist(), batch.lengths.tolist(), batch.final_memories.tolist()) == ([[1]], [1], [[2]])


def test_every_setting_changes_training(arena):
    base = {"IterationsPerGather": 3, "LearningRatePolicy": 0.05, "AdvantageMin": -10, "UseGradNormMaxClipping": True}
    base |= {"PolicyBatchSize": 48, "CriticWarmupIterations": 1}
    changes = {
        **dict.fromkeys(["IterationNum", "IterationsPerGather", "CriticWarmupIterations", "PolicyWindow", "Seed"], 2),
        **dict.fromkeys(["PolicyBatchSize", "CriticBatchSize"], 24),
        **dict.fromkeys(["TrimEpisodeStartStepNum", "TrimEpisodeEndStepNum"], 1),
        **dict.fromkeys(["LearningRatePolicy", "LearningRateCritic", "WeightDecay", "EpsilonClip"], 0.01),
        **dict.fromkeys(["GaeLambda", "DiscountFactor", "AdvantageMin", "AdvantageMax", "GradNormMax"], 0.1),
        **{f"{name}Weight": 0.5 for name in ("ActionSurrogate", "ActionEntropy", "ActionRegularization")},
        **dict.fromkeys(["AdvantageNormalization", "UseGradNormMaxClipping"], False),
        "ReturnRegularizationWeight": 0.5,
    }

    def trained(settings):
        link, _ = arena.connected("--max-steps=96", "--hidden=4", settings_option(base | settings))
        with link:
            return UnrealPPO(link).learn(1).snapshot_files()

    reference = trained({})
    assert trained({}) == reference
    assert [name for name, value in changes.items() if trained({name: value}) == reference] == []


def test_all_four_networks_train_and_the_rate_decays(arena):
    link, _ = arena.connected(*TINY)
    before = link.networks.files()
    model = UnrealPPO(link, settings={"LearningRateDecay": 0.5, "IterationNum": 2003, "WeightDecay": 0})
    model._n_updates = 2000
    model.learn(log_interval=0)
    assert "2,003 updates" in model.ending
    assert model.logger.name_to_value["train/learning_rate"] == pytest.approx(1e-4 / 4)
    assert all(after != before[name] for name, after in link.networks.files().items())


def test_stable_baselines3_callbacks_and_logger(arena, tmp_path):
    link, game = arena.connected("--task=recall", "--max-steps=100", *TINY)
    model = UnrealPPO(link, settings={"UseTensorBoard": True})
    callbacks = [
        CheckpointCallback(120, tmp_path / "zips"),
        StopTrainingOnMaxEpisodes(50),
        SnapshotCallback(tmp_path / "snapshots", every_steps=100, checkpoint=True),
    ]
    with link:
        model.learn(10_000, callbacks, progress_bar=True)
        assert (model.num_timesteps, model.ending) == (250, "A callback ended training at step 250.")
        assert read_networks(tmp_path / "snapshots").files() == link.networks.files()
        assert model.learn(100, reset_num_timesteps=False).num_timesteps == 350
    assert sorted(path.name for path in (tmp_path / "zips").iterdir()) == [
        f"rl_model_{n}_steps.zip" for n in (120, 240)
    ]
    events = next((link.folder / "tensorboard").rglob("events*")).read_bytes()
    assert b"rollout/ep_rew_mean" in events
    assert last_words(game).startswith("complete")


def test_callbacks_save_when_the_game_dies(arena, tmp_path):
    link, _ = arena.connected("--fault=kill", "--at=loading", "--batch=2", *TINY)
    model = UnrealPPO(link)
    with pytest.raises(SimulatorExited):
        model.learn(callback=SnapshotCallback(tmp_path / "snapshots", every_steps=10**6))
    assert read_networks(tmp_path / "snapshots").files() == read_networks(link.saved).files() == model.snapshot_files()


def test_stop_ends_learning_without_an_error(arena):
    link, game = arena.connected("--fault=stop", "--at=playing", "--batch=3", "--on-cue", *TINY)

    class Cue(BaseCallback):
        def _on_rollout_start(self):
            if self.model.num_timesteps > 100:
                give_cue(game)

        def _on_step(self):
            return True

    with link:
        assert UnrealPPO(link).learn(callback=Cue()).ending.startswith("The game stopped training.")


def test_a_model_from_a_newer_release_or_another_algorithm_is_refused(tmp_path):
    for data, message in (({"_game": {"format": 2}}, "version 2, from a newer"), ({}, "not saved by UnrealPPO")):
        save_to_zip_file(tmp_path / "model", data)
        with pytest.raises(DataError, match=message):
            UnrealPPO.load(tmp_path / "model")


def test_a_saved_model_goes_on_with_a_new_game(arena, tmp_path):
    link, _ = arena.connected("--task=composite", *TINY)
    model = UnrealPPO(link, settings={"GaeLambda": 0.5}).learn(96)
    model.save(tmp_path / "model")
    with pytest.raises(UsageError, match="has no game"):
        UnrealPPO.load(tmp_path / "model").learn(1)
    with pytest.raises(DataError, match="made for another game"):
        UnrealPPO.load(tmp_path / "model", arena.connected("--task=composite")[0])
    link, game = arena.connected("--task=composite", "--seed=1", *TINY)
    loaded = UnrealPPO.load(tmp_path / "model", link)
    assert (loaded.snapshot_files(), loaded.settings) == (model.snapshot_files(), model.settings)
    with link:
        loaded.learn(96, reset_num_timesteps=False, log_interval=0)
    assert loaded.logger.name_to_value["train/memory_error"] < 1e-5  # The batch of the game's own weights was dropped.
    assert [int(state["step"]) for state in loaded._policy_optimizer.state.values()][:1] == [4]
    assert last_words(game).startswith("complete after 3")


def test_predict_carries_the_memory_as_the_game_does(arena):
    link, _ = arena.connected("--task=recall")
    model, batch, state = UnrealPPO(link), link.receive(), None
    for row in range(9):
        action, state = model.predict(batch.observations[row], state, np.array([row == 5]), deterministic=True)
        np.testing.assert_allclose(
            state[0], batch.final_memories[0] if row == 4 else batch.memories[row + 1], atol=1e-5
        )
        assert sorted(action) == [0, 1]


def test_other_arithmetic_than_the_games_is_reported(arena, monkeypatch):
    link, _ = arena.connected(*TINY)
    monkeypatch.setattr(torch.nn.functional, "elu", torch.sigmoid)
    with pytest.warns(UserWarning, match="computes a layer differently"):
        UnrealPPO(link).learn(1)
