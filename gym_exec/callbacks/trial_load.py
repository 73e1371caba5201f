"""Refuse a model that no checkpoint could bring back, before training has cost anything."""

import inspect
import io
import os
import warnings
from pathlib import Path

import cloudpickle
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_exec.callbacks.model_state import load_zip, model_state, modules_of, save_zip
from gym_exec.callbacks.random_numbers import own_random_numbers
from gym_exec.callbacks.replay_state import replay_state
from gym_exec.snapshots.errors import ExportError, one_line


def require_resumable(model: BaseAlgorithm) -> None:
    buffer, file = getattr(model, "replay_buffer", None), io.BytesIO()
    # Without a seed and with a buffer, loading seeds nothing and sets no memory aside.
    options = {"seed": None, "device": model.device, "replay_buffer": buffer}
    try:
        with own_random_numbers(), warnings.catch_warnings(action="ignore"):  # the run has had its warnings
            if buffer is not None:
                with Path(os.devnull).open("wb") as nowhere:
                    cloudpickle.dump(replay_state(buffer), nowhere)
            save_zip(model, file)
            file.seek(0)
            state = cloudpickle.loads(cloudpickle.dumps(model_state(model)))
            if "env" not in inspect.signature(model.load).parameters:
                return  # its own `load` brings it back, as UnrealPPO's does, and `resume` does not apply
            loaded = load_zip(type(model), file, state, model.get_env(), **options)
    except Exception as error:  # pickling, and the user's own classes, can raise anything
        raise _refusal(f"it cannot be saved and loaded again ({one_line(error)})") from error
    ours, theirs = _layout(model), _layout(loaded)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise _refusal(f"its {name} was replaced after it was built, and loading would undo that")


def _layout(model: BaseAlgorithm) -> dict[str, tuple[str, str]]:
    """Each module's class, and the first name that it goes by, which shows the layers that networks share."""
    first: dict[int, str] = {}
    modules = modules_of(model).items()
    return {name: (type(module).__qualname__, first.setdefault(id(module), name)) for name, module in modules}


def _refusal(reason: str) -> ExportError:
    return ExportError(
        f"No checkpoint could bring this model back, since {reason}. Build its networks through policy_kwargs or a "
        "policy class, and keep only what pickles on it. Or leave checkpoint=True out."
    )
