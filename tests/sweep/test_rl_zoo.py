"""The Zoo is no dependency, so this checks only that its settings keep up with those of ``gym-exec train``."""

from types import SimpleNamespace

from gym_exec.experiments.config.defaults import resolved
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.rl_zoo import hyperparams


def test_the_zoo_trains_as_the_command_does():
    zoo = dict(hyperparams["ExecOrder-v0"])
    config = resolved(RunConfig(n_envs=zoo.pop("n_envs")))
    assert (zoo.pop("policy"), zoo.pop("n_timesteps")) == ("MlpPolicy", config.steps)
    zoo["learning_rate"] = {"from": float(zoo["learning_rate"].removeprefix("lin_")), "to": 0}
    # The Zoo evaluates this text with torch's nn at hand.
    zoo["policy_kwargs"] = eval(zoo["policy_kwargs"], {"nn": SimpleNamespace(ReLU="ReLU")})
    assert zoo == config.algorithm.arguments
