"""What the envs of a ``VecEnv`` have learned: running statistics, and the state of those that are ``Checkpointed``.

Envs may live in other processes, so they are asked by name. The outermost wrapper that has a name answers for it.
"""

from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from gym_exec._envs import env_layers, member_names
from gym_exec._json import Json
from gym_exec.snapshots.convert import load_normalizer
from gym_exec.snapshots.errors import ExportError

# Each of Gymnasium's normalisers, by the attribute that holds its statistics.
NORMALIZERS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}
_IS_UPDATING, _OWN_STATE = "update_running_mean", "restore_checkpoint_state"


def kept_names(env: VecEnv) -> list[str]:
    batch = env.unwrapped
    if batch.has_attr("no_such_name"):  # a user's own VecEnv, whose get_attr is a stub
        return []
    return [name for name in (*NORMALIZERS, _IS_UPDATING, _OWN_STATE) if batch.has_attr(name)]


def require_reachable(env: VecEnv) -> None:
    layers = member_names(env.unwrapped) if NORMALIZERS.keys() & kept_names(env) else []
    for name in NORMALIZERS.values():
        if layers.count(name) > 1:
            raise ExportError(f"A checkpoint can keep the statistics of only one {name} in each env. Drop the other.")


def env_state(env: VecEnv) -> dict[str, list[Any]]:
    """By name, a value for each env. A slot of a ``ResilientVecEnv`` that has lost its env gives ``None``."""
    batch = env.unwrapped
    return {
        name: batch.env_method("checkpoint_state") if name == _OWN_STATE else batch.get_attr(name)
        for name in kept_names(env)
    }


def restore_env_state(env: VecEnv, state: dict[str, list[Any]]) -> None:
    """An env that has no value of its own, since it was lost or there are more now, takes another's."""
    batch, present = env.unwrapped, kept_names(env)
    for name in (*NORMALIZERS, _OWN_STATE):
        if (name in state) != (name in present):
            had = "had" if name in state else "had no"
            raise ValueError(f"Its envs {had} {NORMALIZERS.get(name, 'checkpoint_state()')}.")
    for name, values in state.items():
        known = [value for value in values if value is not None]
        for slot in range(batch.num_envs if known else 0):
            has_own = slot < len(values) and values[slot] is not None
            _restore(batch, slot, name, values[slot] if has_own else known[slot % len(known)])


def _restore(batch: VecEnv, slot: int, name: str, saved: Any) -> None:
    if name == _OWN_STATE:
        batch.env_method(name, saved, indices=slot)
        return
    if name in NORMALIZERS:
        saved = _updated(batch.get_attr(name, slot)[0], saved)
    batch.env_method("set_wrapper_attr", name, saved, indices=slot)  # a stock set_attr stops at the outermost wrapper


def _updated(statistics: Any, saved: Any) -> Any:
    """In place where it can be, since a script may have lent the object to its evaluation env."""
    if type(statistics) is not type(saved) or not hasattr(saved, "__dict__"):
        return saved
    vars(statistics).update(vars(saved))
    return statistics


def vec_normalizers(env: VecEnv | None) -> dict[str, VecNormalize]:
    """By file name, outermost first."""
    found = [layer for layer in env_layers(env) if isinstance(layer, VecNormalize)]
    return {"vecnormalize.pkl" if n == 1 else f"vecnormalize-{n}.pkl": layer for n, layer in enumerate(found, start=1)}


def restore_vec_normalizers(path: Path, manifest: Json, env: VecEnv) -> VecEnv:
    names, fresh = manifest["normalizers"], vec_normalizers(env)
    if not fresh and len(names) == 1 and manifest["wrappers"][0] == "VecNormalize":
        normalizer = load_normalizer(path / names[0])
        normalizer.set_venv(env)
        return normalizer
    if list(fresh) != names:
        raise ValueError(f"Its VecEnv wrappers were, outermost first: {', '.join(manifest['wrappers']) or 'none'}.")
    for name, normalizer in fresh.items():
        saved = load_normalizer(path / name)
        if saved.norm_obs != normalizer.norm_obs:
            raise ValueError(f"Its VecNormalize had norm_obs={saved.norm_obs}.")
        for setting in ("norm_obs_keys", "clip_obs", "epsilon", "norm_reward", "clip_reward", "gamma"):
            setattr(normalizer, setting, getattr(saved, setting))
        normalizer.training = normalizer.training and saved.training  # statistics that either has frozen stay so
        normalizer.ret_rms = _updated(normalizer.ret_rms, saved.ret_rms)
        if saved.norm_obs:
            normalizer.obs_rms = _updated(normalizer.obs_rms, saved.obs_rms)
    return env
