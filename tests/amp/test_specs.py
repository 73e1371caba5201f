"""Every wrapper's spec goes to JSON and back, whatever form its arguments were given in."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.registration import EnvSpec

from gym_exec.errors import ArgumentError, DataError
from gym_exec.snapshots import load_snapshot, write_mlp_snapshot
from gym_exec.wrappers import AMPReward, AutoRestart, CrashInjection, Discriminator, record_demos

FRAMES = np.random.default_rng(0).normal(size=(6, 3))


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=5)


def recorded():
    return record_demos(pendulum(), lambda seen: seen[:1], 2)


def saved(folder):
    recorded().save(folder / "demos.npz")
    return folder / "demos.npz"


def trained():
    discriminator = Discriminator(3, gradient_steps=1, normalize=np.True_)
    discriminator.update(FRAMES.reshape(3, 2, 3), -FRAMES.reshape(3, 2, 3))
    return discriminator


def effort(observation, action):
    return observation[2] * action


STACKS = {
    "recorded": lambda env, _: AMPReward(env, recorded(), task_weight=np.float32(0.25), history=np.int64(3)),
    "arrays": lambda env, _: AMPReward(env, [FRAMES], features=np.array([2, 0])),
    "table": lambda env, _: AMPReward(env, pd.DataFrame(FRAMES, columns=list("abc")).assign(episode=0)),
    "path": lambda env, folder: AMPReward(env, saved(folder), features=range(2), discriminator={"hidden": (3,)}),
    "paths": lambda env, folder: AMPReward(env, (saved(folder),), features=slice(1, None)),
    "function": lambda env, _: AMPReward(env, recorded(), features=effort),
    "discriminator": lambda env, _: AMPReward(env, None, discriminator=trained(), frozen=np.True_),
    "faults": lambda env, _: AutoRestart(
        CrashInjection(env, after_steps=range(2, 4), workers=np.arange(2), kind=("nan",), seed=np.int64(1)),
        crash_reward=np.float32(-2),
        max_restarts=np.int64(9),
    ),
}


def rewards(env):
    env.reset(seed=0)
    found = []
    while len(found) < 5 and not (found and found[-1][1]):
        found.append(env.step(np.float32([1]))[1:4:2])
    return found


@pytest.mark.parametrize("name", STACKS)
def test_the_rebuilt_env_pays_the_same(name, tmp_path):
    env = STACKS[name](pendulum(), tmp_path)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert rewards(rebuilt) == rewards(env) != rewards(pendulum())
    assert gym.make(EnvSpec.from_json(rebuilt.spec.to_json())).spec.name == "Pendulum"


def test_an_env_rebuilt_in_this_process_shares_the_discriminator_and_may_have_a_lambda():
    env = AMPReward(pendulum(), [FRAMES], discriminator=trained(), features=lambda seen, _: seen)
    assert gym.make(gym.wrappers.ClipAction(env).spec).env.discriminator is env.discriminator


def test_a_snapshot_leaves_the_demonstrations_out(tmp_path):
    write_mlp_snapshot([(np.zeros((1, 3)), None)], tmp_path, env=AMPReward(pendulum(), recorded(), history=3))
    assert load_snapshot(tmp_path).env_spec["wrappers"][0]["omitted"] == ["demos"]


def test_a_damaged_spec_says_which_argument_is():
    text = AMPReward(pendulum(), recorded(), features=effort).spec.to_json()
    with pytest.raises(DataError, match="The spec's demos"):
        gym.make(EnvSpec.from_json(text.replace("base64,UEsD", "base64,U")))
    with pytest.raises(ArgumentError, match=":efort' cannot be imported"):
        gym.make(EnvSpec.from_json(text.replace(":effort", ":efort")))
