"""Everything that training needs to go on after a crash, and the way back from it."""

import os
import pickle
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from gym_exec._atomic import atomic_path
from gym_exec._envs import env_attribute, env_layers
from gym_exec._json import Json
from gym_exec.callbacks import callback_state, env_state
from gym_exec.callbacks.best_model import label_saves, recall_bests
from gym_exec.callbacks.callback_state import Checkpointed as Checkpointed
from gym_exec.callbacks.callback_state import each_callback
from gym_exec.callbacks.model_state import load_zip, model_state, save_zip
from gym_exec.callbacks.replay_state import replay_state, restore_replay_state
from gym_exec.callbacks.trial_load import require_resumable
from gym_exec.errors import ArgumentError
from gym_exec.order_env import is_order_env
from gym_exec.snapshots.errors import NotFoundError, SnapshotError, SnapshotWarning
from gym_exec.snapshots.store import CHECKPOINT, Content, Series, checkpoint_series

_MODEL, _STATE, _REPLAY = "model.zip", "state.pkl", "replay_buffer.pkl"
SAVED_AT = "_gym_exec_saved_at"  # on a model that `resume` has set back: the timestep up to which it was saved already


def save_model(model: BaseAlgorithm, path: Path, normalizer_path: Path) -> None:
    """As Stable-Baselines3's zip, with its ``VecNormalize`` beside it if it has one."""
    with atomic_path(path) as partial_zip:
        save_zip(model, partial_zip)
        if (normalizer := model.get_vec_normalize_env()) is not None:
            with atomic_path(normalizer_path) as statistics:
                normalizer.save(str(statistics))


def _by_name(parts: Iterable[Any]) -> dict[str, Any]:
    """By class name, numbered from the second of a class on."""
    named: dict[str, Any] = {}
    seen: Counter[str] = Counter()
    for part in parts:
        name = type(part).__name__
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = part
    return named


def _checkpointed_parts(env: VecEnv | None, callbacks: dict[str, Any]) -> dict[str, Any]:
    # Asked of the class, because a VecEnv wrapper also answers for all that it wraps.
    parts = [*env_layers(env), *callbacks.values()]
    return _by_name(part for part in parts if issubclass(type(part), Checkpointed))


def begin_checkpoints(model: BaseAlgorithm, env: VecEnv, callback: object) -> None:
    """Refuse a trainer that no checkpoint could bring back. ``callback`` is all that was passed to ``learn``."""
    require_resumable(model)
    env_state.require_reachable(env)
    callbacks = _by_name(each_callback(callback))
    for each in callbacks.values():
        callback_state.note_start(each)
    label_saves(model, callbacks)


def checkpoint_contents(
    model: BaseAlgorithm, env: VecEnv, callback: object, *, was_stopped: bool
) -> tuple[Json, dict[str, Content]]:
    """The manifest's own fields and the files."""
    callbacks = _by_name(each_callback(callback))
    state = {
        "algorithm": type(model),
        "model": model_state(model),
        "envs": env_state.env_state(env),
        "callbacks": {
            name: callback_state.progress_of(each, was_stopped=was_stopped) for name, each in callbacks.items()
        },
        "parts": {name: part.checkpoint_state() for name, part in _checkpointed_parts(env, callbacks).items()},
    }
    files: dict[str, Content] = {_MODEL: partial(save_zip, model), _STATE: partial(cloudpickle.dump, state)}
    normalizers = env_state.vec_normalizers(env)
    files |= {name: partial(cloudpickle.dump, normalizer) for name, normalizer in normalizers.items()}
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        files[_REPLAY] = partial(cloudpickle.dump, replay_state(buffer))
    fields = {
        "n_envs": int(model.n_envs),
        "wrappers": [type(layer).__name__ for layer in env_layers(env)[:-1] if type(layer) is not VecTransposeImage],
        "normalizers": list(normalizers),
    }
    if isinstance(facts := env_attribute(env, "training_facts"), dict) and "version" in facts:
        fields["facts_version"] = facts["version"]  # which defaults an order env had
    return fields, files


def resume(
    folder: str | os.PathLike[str],
    env: VecEnv | gymnasium.Env[Any, Any],
    *,
    callback: BaseCallback | Sequence[BaseCallback] | None = None,
    best: bool = False,
    device: str = "auto",
) -> BaseAlgorithm:
    """The model of the newest checkpoint in ``folder``, ready to go on learning in ``env``.

    Go on with ``model.learn(total - model.num_timesteps, callback, reset_num_timesteps=False)``: schedules then
    continue where they were. If no steps would be left, ``num_timesteps`` is set back to the start of the last rollout,
    so that its update is still made. A checkpoint holds pickles, so resume only from folders that you trust.

    Args:
        folder: The folder of a ``SnapshotCallback`` with ``checkpoint=True``, or one checkpoint in it.
        env: A fresh env, wrapped as before. ``VecNormalize`` and Gymnasium's normalisers get their statistics back.
            If a ``VecNormalize`` was the outermost wrapper and is left out, it is put back. For a checkpoint of release
            0.1 or 0.2, ExecOrder-v0 gets that release's defaults.
        callback: The callbacks that will go to ``learn``. They get their counts, flags, best scores and histories
            back, and an ``EvalCallback`` knows of a best model that it saved after the checkpoint. Flags that tell of
            the old process stay behind: those raised in the rollout in which a callback stopped training, and those
            of a callback that has opened something, such as a file.
        best: Take the checkpoint with the highest score, of those that were kept.
        device: Where the model goes.

    Raises:
        FileNotFoundError: There is no checkpoint yet. This is also a ``SnapshotError``.
    """
    if not isinstance(env, VecEnv | gymnasium.Env):
        raise ArgumentError(f"env must be a VecEnv or a Gymnasium env, not a {type(env).__name__}.")
    path, manifest = find_checkpoint(Path(folder).expanduser(), best)
    if not isinstance(env, VecEnv):
        env = BaseAlgorithm._wrap_env(env).unwrapped  # with a Monitor, as the algorithm would add
    if _REPLAY in manifest["files"] and env.num_envs != manifest["n_envs"]:
        raise ArgumentError(f"The replay buffer in {path} needs {manifest['n_envs']} envs, not {env.num_envs}.")
    try:
        state = _unpickle(path / _STATE)
        env = env_state.restore_vec_normalizers(path, manifest, env)
        model = load_zip(state["algorithm"], path / _MODEL, state.get("model"), env, device=device)
        _restore_envs(path, state, env)
    except (ImportError, AttributeError) as error:
        raise SnapshotError(f"The checkpoint {path} needs code that cannot be found: {error}.") from error
    except (ValueError, AssertionError) as error:  # how Stable-Baselines3 reports other spaces
        raise ArgumentError(f"The checkpoint {path} does not fit this env. {error}") from error
    if isinstance(facts := env_attribute(env, "training_facts"), dict) and is_order_env(facts.get("env")):
        from gym_exec.callbacks.earlier_defaults import keep_earlier_defaults  # loads pandas, as an order env has

        keep_earlier_defaults(manifest, env)
    if _REPLAY in manifest["files"]:
        restore_replay_state(model.replay_buffer, _unpickle(path / _REPLAY), model.get_env())  # type: ignore[attr-defined]
    if (resumes_at := manifest.get("resumes_at")) is not None:
        vars(model)[SAVED_AT], model.num_timesteps = model.num_timesteps, resumes_at
    if model.seed is not None:
        # Loading seeds everything as at the start, which would play the run's first episodes again.
        model.set_random_seed(int(np.random.default_rng([model.seed, model.num_timesteps]).integers(2**31)))
    for name in _restore_parts(state, model.get_env(), callback):
        message = f"The checkpoint {path} has state for {name}, which is neither in `env` nor in `callback`."
        warnings.warn(message, SnapshotWarning, stacklevel=2)
    recall_bests(model, _by_name(each_callback(callback)))
    return model


def _restore_envs(path: Path, state: dict[str, Any], env: VecEnv) -> None:
    if "envs" in state:
        env_state.restore_env_state(env, state["envs"])
        return
    for name in env_state.NORMALIZERS.keys() & env_state.kept_names(env):
        message = f"The checkpoint {path} is of version 1, which kept no statistics of {env_state.NORMALIZERS[name]}."
        warnings.warn(f"{message} They start afresh.", SnapshotWarning, stacklevel=3)


def _restore_parts(state: dict[str, Any], env: VecEnv | None, callback: object) -> list[str]:
    """Returns the names of those that have state, and are missing."""
    callbacks = _by_name(each_callback(callback))
    parts, missing = _checkpointed_parts(env, callbacks), []
    for name, progress in state.get("callbacks", {}).items():
        if name in callbacks:
            callback_state.restore_progress(callbacks[name], progress)
        elif callback_state.is_worth_a_warning(progress):
            missing.append(name)
    for name, saved in state["parts"].items():
        if name in parts:
            parts[name].restore_checkpoint_state(saved)
        elif saved is not None:
            missing.append(name)
    return missing


def _unpickle(path: Path) -> Any:
    with path.open("rb") as handle:
        return pickle.load(handle)


def find_checkpoint(folder: Path, best: bool = False) -> tuple[Path, Json]:
    """The checkpoint asked for or, if the newest is damaged, the one before it."""
    series = checkpoint_series(folder)
    if not series.folder.exists() and any(folder.glob(f"[0-9]*/{CHECKPOINT.manifest_name}")):
        series = Series(folder, CHECKPOINT)  # the user named the `checkpoints` folder itself
    if (folder / CHECKPOINT.manifest_name).is_file():
        candidates = [folder]
    elif not (candidates := series.entries()):
        raise NotFoundError(f"There is no checkpoint in {folder}. SnapshotCallback writes them with checkpoint=True.")
    elif best:
        candidates = [series.find(best=True)]
    while True:
        path = candidates.pop()
        try:
            manifest = CHECKPOINT.read_manifest(path)
            CHECKPOINT.check_files(path, manifest)
        except SnapshotError as error:
            if not candidates:
                raise
            warnings.warn(f"{error} Trying {candidates[-1].name}.", SnapshotWarning, stacklevel=3)
        else:
            return path, manifest
