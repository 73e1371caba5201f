import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pytest

from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.sim import ProtocolError, SimulatorExited, SimulatorFailed, SimulatorNeverConnected, SimulatorStalled
from gym_exec.snapshots import SnapshotWarning
from gym_exec.unreal import GameStopped, Network, Timeouts, read_networks
from gym_exec.unreal.layers import make_layer
from tests.unreal.support import PATIENT, SHARED_MEMORY, give_cue, last_words, needs_dev_shm, segments_named_in

DIALECTS = pytest.mark.parametrize("dialect", ["5.5", "5.6"])
STEPS = ["config", "greeting", "playing", "batch", "loading", "complete"]


def always_moving(link, mean):
    """The game's networks, with a decoder that gives ``mean`` and next to no noise."""
    networks = link.networks
    fields = networks.decoder.root.children()[0].fields
    fields["mean"][:], fields["scale"][:] = [mean, -30], 0
    return networks


@DIALECTS
@pytest.mark.parametrize("quirks", [["--stale-rows", "--utf16"], ["--memory=0", "--exact-sizes", "--torn-config"]])
def test_batches_come_in_and_networks_go_out(arena, dialect, quirks):
    link, game = arena.connected("--max-episodes=5", *quirks, dialect=dialect)
    with link:
        first = link.receive()
        kept = first.actions.copy()
        link.send(always_moving(link, 0.125))
        batch = link.receive()
    assert link.config.dialect == dialect
    assert batch.memories.shape == (60, 0 if "--memory=0" in quirks else 8)
    assert batch.modifiers.shape == (60, 4 if dialect == "5.6" else 0)
    assert (batch.starts.tolist(), batch.lengths.tolist()) == ([0, 12, 24, 36, 48], [12] * 5)
    assert not batch.terminated.any()
    np.testing.assert_allclose(batch.actions, 0.125)
    np.testing.assert_allclose(batch.final_observations, batch.observations[batch.starts] + [0.75, 0], atol=1e-5)
    assert (first.actions == kept).all()
    assert read_networks(link.folder).files() == link.networks.files()
    assert last_words(game).startswith("complete after 2 batches")


def test_an_episode_cut_by_a_full_buffer_ends_where_its_steps_end(arena):
    link, _ = arena.connected("--max-steps=29")
    link.receive()
    link.send(always_moving(link, 0.125))
    batch = link.receive()
    assert (batch.lengths.tolist(), batch.overflowed.tolist()) == ([12, 12, 4], [False, False, True])
    np.testing.assert_allclose(batch.final_observations[2], batch.observations[-1] + [0.0625, 0], atol=1e-6)


def test_an_episode_of_which_one_step_fits_is_dropped(arena):
    batch = arena.connected("--task=recall", "--max-steps=11")[0].receive()
    assert (batch.lengths.tolist(), batch.terminated.tolist(), len(batch)) == ([5, 5], [True, True], 10)


def test_several_games_in_any_order(arena):
    link = arena.listen(games=3)
    seeds = {2: 5, 0: 6, 1: 5}
    games = {i: arena.game(f"--seed={seeds[i]}", "--max-episodes=2", *link.game_options[i]) for i in seeds}
    with link:
        link.connect([games[index] for index in range(3)])
        assert len(link.receive().lengths) == 4  # The first game began with other weights than the last.
        link.send(always_moving(link, 0.125))
        np.testing.assert_allclose(link.receive().actions, np.full((72, 1), 0.125))
        link.send(link.networks)
    assert all(last_words(game).startswith("complete after 3") for game in games.values())


def test_when_one_game_stops_the_others_complete(arena):
    link = arena.listen(games=2)
    staying = arena.game(*link.game_options[0])
    leaving = arena.game("--fault=stop", "--at=playing", "--on-cue", *link.game_options[1])
    link.connect()
    give_cue(leaving)
    with pytest.raises(GameStopped, match="Game 2 stopped"), link:
        link.receive()
    assert last_words(staying).startswith("complete")


def test_when_a_failure_just_after_new_networks_is_caught_the_others_complete(arena):
    link = arena.listen(games=2)
    staying = arena.game("--at=playing", "--batch=2", "--on-cue", *link.game_options[0])
    arena.game("--fail-load=3", *link.game_options[1])
    with link:
        link.connect()
        link.receive()
        with pytest.raises(SimulatorFailed, match="Game 2 stopped"):
            link.send(link.networks)
        give_cue(staying)
    assert last_words(staying).startswith("complete after 2")


def test_games_must_be_alike(arena):
    link = arena.listen(games=2)
    arena.game("--fault=freeze", "--at=playing", *link.game_options[0])
    with ThreadPoolExecutor() as pool:
        connecting = pool.submit(link.connect)
        while link._games[0].phase.name != "PLAYING" and not connecting.done():
            time.sleep(0.01)
        arena.game("--memory=4", *link.game_options[1])
        with pytest.raises(ProtocolError, match="Game 2 has other schemas"):
            connecting.result()


def play_to_the_end(link, game, *, watch):
    with link:
        link.connect([game] if watch else [])
        for turn in (1, 2):
            link.receive()
            link.send(always_moving(link, turn / 16))
        give_cue(game)


def assert_networks_saved(link, step, error):
    if step in ("config", "greeting"):
        assert link.saved is None
    else:
        assert str(link.saved) in str(error)
        turns = {"playing": [2], "batch": [1, 2], "loading": [2], "complete": [2]}[step]
        assert read_networks(link.saved).decoder.root.children()[0].fields["mean"][0] * 16 in turns


def fault_options(fault, step):
    batch = {"config": 0, "greeting": 0, "playing": 3}.get(step, 2)
    return [f"--fault={fault}", f"--at={step}", f"--batch={batch}", "--max-steps=48"] + ["--on-cue"] * (
        step == "playing"
    )


@DIALECTS
@pytest.mark.parametrize("step", STEPS)
def test_a_killed_game_is_noticed_without_a_timeout(arena, dialect, step):
    link, game = arena.start(*fault_options("kill", step), dialect=dialect)
    with pytest.raises(SimulatorExited, match=r"killed by SIGKILL|exited with status 9") as caught:
        play_to_the_end(link, game, watch=True)
    assert_networks_saved(link, step, caught.value)
    if sys.platform == "linux":
        assert len(segments_named_in(arena.folder)) == (14 if dialect == "5.6" else 13)


@pytest.mark.parametrize(("fault", "dialect"), [("freeze", "5.5"), ("freeze", "5.6"), ("kill", "5.6")])
def test_a_frozen_or_unwatched_game_ends_at_the_deadline(new_arena, fault, dialect):
    def play(step, link, game):
        with pytest.raises(SimulatorStalled, match=r"within 1 s.*frozen") as caught:
            play_to_the_end(link, game, watch=False)
        assert_networks_saved(link, step, caught.value)

    with ThreadPoolExecutor(len(STEPS)) as pool:
        plays = []
        for step in STEPS:
            started = new_arena().start(*fault_options(fault, step), dialect=dialect, timeouts=Timeouts(60, 1, 1))
            plays.append(pool.submit(play, step, *started))
    for each in plays:
        each.result()


@DIALECTS
@pytest.mark.parametrize("step", [step for step in STEPS if step != "playing"])
def test_a_game_that_stops_in_an_exchange_has_failed(arena, dialect, step):
    link, game = arena.start(*fault_options("stop", step), "--on-cue", dialect=dialect)
    give_cue(game)
    with pytest.raises(SimulatorFailed, match="stopped while") as caught:
        play_to_the_end(link, game, watch=True)
    assert_networks_saved(link, step, caught.value)


@DIALECTS
def test_a_game_that_stops_while_playing_has_just_stopped(arena, dialect, monkeypatch):
    monkeypatch.setattr("gym_exec.unreal.link._FIRST_LOAD_S", 0.1)  # The game stays silent all that time.
    link, game = arena.connected("--fault=stop", "--at=playing", "--batch=2", "--on-cue", dialect=dialect)
    link.receive()
    link.send(link.networks)
    give_cue(game)
    with pytest.raises(GameStopped, match=r"stopped training.*last networks are in"):
        link.receive()
    with pytest.raises(UsageError, match="has left"):
        link.receive()


@pytest.mark.parametrize(
    ("switch", "error", "message"),
    [
        ("--wrong-id", ProtocolError, "network id 3 where the policy, 0, was due"),
        ("--fail-save=1", DataError, "critic from the game cannot be read"),
        ("--fail-load=1", SimulatorFailed, "stopped while loading"),
        ("--bad-count=5000", ProtocolError, "5,000 steps, in room for"),
    ],
)
def test_the_game_is_not_trusted(arena, switch, error, message):
    with pytest.raises(error, match=message):
        play_to_the_end(*arena.start(switch), watch=True)


@pytest.mark.parametrize("late_ms", [0, 800])
def test_a_last_network_that_fails_to_load_is_no_normal_stop_however_the_signal_lags(arena, late_ms):
    with pytest.raises(SimulatorFailed, match="someone pressed Stop" if late_ms else "stopped while loading"):
        play_to_the_end(*arena.start("--fail-load=3", "--batch=1", f"--late-ms={late_ms}"), watch=True)


def test_a_stop_just_after_later_networks_ends_training_and_names_both_causes(arena):
    """This is also when a Stop arrives that was pressed during the update."""
    link, _ = arena.connected("--fail-load=3", "--batch=2", "--late-ms=400")
    for _ in range(2):
        link.receive()
        link.send(link.networks)
    with pytest.raises(GameStopped, match="If nobody stopped it, it may have failed to load its new networks"):
        link.receive()


def test_a_game_that_asks_to_train_again_does_not_disturb_the_end(new_arena):
    ended = []
    for dialect in ("5.5", "5.8"):
        link, game = new_arena().connected("--train-again", "-LearningAgentsTimeout=3", dialect=dialect)
        with link:
            link.receive()
        ended.append((link, game))
    for link, game in ended:
        assert last_words(game, status=99).splitlines()[::2] == [ANY, "failed: no network was asked for"]
        assert read_networks(link.folder).files() == link.networks.files()


@needs_dev_shm
def test_no_game_comes(arena):
    link = arena.listen(timeouts=Timeouts(connect_s=0.2))
    controls = SHARED_MEMORY / link.game_options[0][1].partition("=")[2]
    with pytest.raises(SimulatorNeverConnected, match=r"within 0\.2 s"):
        link.connect()
    assert np.frombuffer(controls.read_bytes(), "i4", 10).tolist() == [0] * 8 + [-1, -1]  # not even a ping
    link.close()
    assert not controls.exists()


@needs_dev_shm
def test_a_restarted_game_is_noticed(arena):
    link, game = arena.start("--fault=kill", "--at=playing")
    link.connect()
    game.wait()
    for segment in segments_named_in(arena.folder):
        segment.unlink()
    again = arena.game(*link.game_options[0])
    while not segments_named_in(arena.folder) and again.poll() is None:
        time.sleep(0.01)
    with pytest.raises(ProtocolError, match="was restarted"):
        link.receive()


def test_pings_outlast_the_games_timeout_until_the_update_limit(new_arena):
    def waiting(seconds, timeouts):
        link, game = new_arena().connected(f"-LearningAgentsTimeout={seconds}", timeouts=timeouts)
        link.receive()
        return link, game

    pinged, pinged_game = waiting(2, PATIENT)
    left, left_game = waiting(3, replace(PATIENT, update_s=0.1))
    assert "timed out" in last_words(left_game, status=99)  # By now the first would have too.
    with pytest.raises(SimulatorFailed, match="stopped while waiting for new networks"):
        left.send(left.networks)
    with pinged:
        pinged.send(pinged.networks)
    assert last_words(pinged_game).startswith("complete")


@pytest.mark.parametrize("quirks", [[], ["--one-complete"]])
def test_a_failing_learner_releases_the_game(arena, quirks):
    link, game = arena.connected(*quirks)
    link.receive()
    with pytest.raises(ZeroDivisionError), link:
        raise ZeroDivisionError
    assert last_words(game).startswith("complete after 1")


def test_what_the_game_could_not_load_is_never_sent(arena):
    link, game = arena.connected()
    with pytest.raises(UsageError, match=r"send\(\) comes after receive"):
        link.send(link.networks)
    link.receive()
    with pytest.raises(UsageError, match=r"receive\(\) comes after"):
        link.receive()
    own, saved = link.networks, link.saved
    for networks, error, message in [
        (always_moving(link, np.nan), DataError, r"new decoder .* NaN"),
        (own._replace(decoder=Network(make_layer("Copy", n=2), own.decoder.compatibility_hash)), DataError, "40 bytes"),
        (own._replace(decoder=Network(own.decoder.root, 1)), DataError, "hash 0x1,"),
        (own._replace(policy=own.critic), DataError, "policy has 10 inputs and 1 outputs"),
        (own[:3], ArgumentError, "takes Networks"),
    ]:
        with pytest.raises(error, match=message):
            link.send(networks)
    assert link.saved == saved
    with link:
        link.send(own)
    assert last_words(game).startswith("complete after 2")


def test_a_failed_save_does_not_end_training(arena):
    link, _ = arena.connected()
    link.receive()
    (link.folder / "networks").rename(link.folder / "moved")
    (link.folder / "networks").touch()
    with pytest.warns(SnapshotWarning, match="saving failed"):
        link.send(always_moving(link, 0.125))
    np.testing.assert_allclose(link.receive().actions, 0.125)


def test_a_new_run_leaves_the_last_ones_networks_as_the_newest(arena):
    link, _ = arena.connected()
    for turn in range(5):
        link.receive()
        link.send(always_moving(link, turn / 64))
    assert len(list((link.folder / "networks").iterdir())) == 3
    arena.connected()
    assert read_networks(link.folder).files() == link.networks.files()


@needs_dev_shm
def test_another_learner_needs_no_torch_and_its_exit_unlinks_nothing(arena):
    game = arena.game("--dialect=5.5", f"--intermediate={arena.folder}", "--fault=freeze", "--at=playing", "--batch=3")
    argv = game.stdout.readline()
    controls = SHARED_MEMORY / json.loads(argv)[4]
    arena.callback(controls.unlink)
    script = f"""
import sys
from gym_exec.unreal import attach, read_network
link = attach({argv})
link.connect()
for _ in range(2):
    link.receive()
    link.send([read_network(network.to_bytes()) for network in link.networks])
link.close()
print("torch" in sys.modules)
"""
    assert arena.spawn([sys.executable, "-c", script]).communicate(timeout=120)[0] == "False\n"
    assert controls.exists()
    assert len(segments_named_in(arena.folder)) == 13
