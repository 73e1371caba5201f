"""A checkpoint of release 0.1 or 0.2 goes on in the market that it learned in."""

import warnings

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from gym_exec._envs import env_attribute, env_layers
from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.order_env import problem_type
from gym_exec.order_env.episodes import EARLIER_FACTS_VERSION
from gym_exec.order_env.settings import as_arguments, earlier_defaults_note
from gym_exec.snapshots.errors import SnapshotWarning
from gym_exec.vec.orders import OrderVecEnv

# The first would rebuild the env with today's defaults, and the others have read its settings already.
_TIED_TO_THE_ENV = {"AutoRestart", "AMPReward", "VecAMPReward"}


def keep_earlier_defaults(manifest: Json, env: VecEnv) -> None:
    """Set the arguments that an order env was not given as they were, if the checkpoint had the earlier ones."""
    facts, spec = env_attribute(env, "training_facts"), env_attribute(env, "spec")
    if facts["version"] == EARLIER_FACTS_VERSION or manifest.get("facts_version", 0) > EARLIER_FACTS_VERSION:
        return
    earlier = problem_type(facts["env"]).settings_type.earlier_defaults
    given, now = {} if spec is None else spec.kwargs, facts["settings"]
    left_out = {name: value for name, value in earlier.items() if name not in given and now[name] != value}
    if not left_out:
        return
    *layers, batch = env_layers(env)
    described = () if spec is None else spec.additional_wrappers
    wrappers = {type(layer).__name__ for layer in layers} | {one.name for one in described}
    if wrappers & _TIED_TO_THE_ENV or not isinstance(batch, OrderVecEnv | DummyVecEnv | SubprocVecEnv):
        raise ArgumentError(
            "This checkpoint is from before the env's defaults changed, and would go on in another market. Make the "
            f"env with {as_arguments(left_out)}."
        )
    if isinstance(batch, OrderVecEnv):
        batch._take_earlier_defaults()
    else:
        batch.env_method("_take_earlier_defaults")
    advice = "Pass these to any other env that your script makes, such as one for validation."
    warnings.warn(f"{earlier_defaults_note('This checkpoint', left_out)} {advice}", SnapshotWarning, stacklevel=3)
