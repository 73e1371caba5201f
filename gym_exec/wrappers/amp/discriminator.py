"""A network that tells reference windows from a policy's, with all that it needs to be trained and stored."""

import dataclasses
import json
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gym_exec._arguments import refuse_unknown, whole_number
from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.wrappers.amp import AMPWarning, archive
from gym_exec.wrappers.amp.clips import Floats
from gym_exec.wrappers.amp.demos import as_floats, checked_names, first_bad_value
from gym_exec.wrappers.amp.network import Network, Scorer, Settings, as_scores, objective, style_reward
from gym_exec.wrappers.amp.normalizer import Moments, Normalizer
from gym_exec.wrappers.amp.replay import Replay, Upkeep

_KIND = "discriminator"
_LARGE_BATCH = 2048  # From here on, torch's threads or device are worth its overhead.
_SATURATED_ACCURACY, _SATURATED_REWARD, _SATURATED_UPDATES = 0.99, 0.1, 5


class Discriminator:
    """An MLP that scores a window of ``history`` consecutive frames: +1 like the reference, −1 like the policy.

    Windows are arrays or tensors of shape ``(history, frame_size)``, oldest frame first, with any leading dimensions.

    Args:
        frame_size: The number of features in a frame.
        names: A name for each feature, for error messages.
        device: Where it is trained, and scores large batches. A NumPy copy scores small ones, which is faster.
        history: Frames in a window. Default 2.
        hidden: Sizes of the hidden layers. Default ``(64, 64)``.
        activation: ``"relu"`` (default), ``"leaky_relu"``, ``"elu"``, ``"silu"`` or ``"tanh"``.
        normalize: Standardise each feature by its running moments over reference and policy frames, and clip it to
            ±10. Default true.
        changes: With ``normalize``, show the network a window's first frame and each later frame's change, which has
            moments of its own. Default true. Without it, poses alone teach an agent to stand still. One that release
            0.1 or 0.2 stored has it off, and so keeps its scores.
        loss: ``"least_squares"`` (default) or ``"cross_entropy"``, whose score is 2 × the probability − 1.
        gradient_penalty: Weight of the squared gradient by the normalised input, on reference windows. Default 1, which
            serves motion and schedules alike. A higher one makes the score smoother, and blurs fine differences.
        last_layer_l2: Weight of the last layer's squared weights. Default 0.05.
        weight_decay: Weight of all layers' squared weights. Default 1e-4.
        learning_rate: Adam's. Default 1e-3.
        batch_size: Reference windows in a gradient step, and as many of the policy's. Default 256.
        gradient_steps: Steps in one ``update``. Default 10.
        replay_size: Policy windows kept. Default 100,000.
        seed: Of the first weights and the batches. Default 0. Global seeds are neither read nor advanced.

    Attributes:
        updates: How often it has been updated.
    """

    def __init__(
        self, frame_size: int, *, names: Sequence[str] | None = None, device: str = "cpu", **settings: Any
    ) -> None:
        self.frame_size = whole_number("frame_size", frame_size, least=1)
        self.names = checked_names(names, self.frame_size)
        refuse_unknown("The discriminator", settings, Settings.names())
        self._settings = Settings(**settings)
        self._shape = (self._settings.history, self.frame_size)
        self._rng = np.random.default_rng(self._settings.seed)
        with torch.inference_mode(False):
            sizes = [math.prod(self._shape), *self._settings.hidden]
            self._network = Network(sizes, self._settings.activation, _usable_device(device), self._rng)
        self._optimizer: torch.optim.Adam | None = None
        self._moments, self._change_moments = Moments(self.frame_size), Moments(self.frame_size)
        self._replay = Replay(self._settings.replay_size, self._shape)
        self._upkeep = Upkeep()
        self._saturated_for = self.updates = 0
        self._home_process = os.getpid()
        self._refresh()

    @property
    def history(self) -> int:
        return self._shape[0]

    @property
    def mean(self) -> np.ndarray:
        """Of each feature, as the normaliser has it."""
        return self._moments.mean.copy()

    @property
    def std(self) -> np.ndarray:
        """Of each feature, as the normaliser has it."""
        return self._moments.std

    def score(self, windows: Any) -> Any:
        """The score d of each window: an array, or a number for a single one."""
        windows = self._checked(windows)
        if windows.ndim == 2:
            return float(as_scores(self._scorer(windows.ravel()), self._settings))
        return self._scores(windows).reshape(windows.shape[:-2])

    def reward(self, windows: Any) -> Any:
        """The style reward ``max(0, 1 − (d − 1)² / 4)`` of each window: an array, or a number for a single one."""
        scores = self.score(windows)
        return max(1 - (scores - 1) ** 2 / 4, 0.0) if type(scores) is float else style_reward(scores)

    def update(self, reference: Any, policy: Any = None, *, weights: Any = None) -> dict[str, float]:
        """Take ``gradient_steps`` steps, and return the mean of their losses, scores and accuracy.

        Args:
            reference: Windows of the demonstrations.
            policy: New windows of the policy. They join the replay buffer, and make up half of each policy batch.
            weights: How often to draw each reference window, relative to the others.
        """
        self._upkeep.note_update()
        return self._update(reference, policy, weights)

    def _update(self, reference: Any, policy: Any, weights: Any) -> dict[str, float]:
        reference = self._checked(reference).reshape(-1, *self._shape)
        chances = _chances(weights, len(reference))
        if policy is not None:
            self._replay.add(self._checked(policy).reshape(-1, *self._shape))
        if not self._replay.size:
            raise UsageError("There are no policy windows to learn from yet. Pass some, or step the env first.")
        steps, size = self._settings.gradient_steps, self._settings.batch_size
        real = reference[self._rng.choice(len(reference), (steps, size), p=chances)]
        made = np.stack([self._replay.sample(size, self._rng) for _ in range(steps)])
        self._replay.unseen = 0
        self._add_to_moments(np.concatenate([real, made]))
        # An env that updates itself is stepped from the agent's rollout, where gradients are usually off.
        with torch.inference_mode(False), torch.enable_grad():
            figures = [self._descend(*batch) for batch in zip(real, made, strict=True)]
        self.updates += 1
        self._refresh()
        means = {name: float(np.mean([step[name] for step in figures])) for name in figures[0]}
        self._watch_saturation(means)
        return means

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` file with all that training needs to go on exactly where it is. It holds no pickle."""
        archive.write(path, self._to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "cpu") -> Self:
        """Read what ``save`` wrote."""
        with archive.opened(Path(path).expanduser(), str(path)) as arrays:
            return cls._read(arrays, str(path), device)

    @classmethod
    def _read(cls, arrays: archive.Arrays, name: str, device: str) -> Self:
        manifest = archive.read_manifest(arrays, _KIND, name)
        discriminator = cls(manifest["frame_size"], names=manifest["names"], device=device, **manifest["settings"])
        discriminator._restore(arrays, name)
        return discriminator

    def _checked(self, windows: Any) -> Floats:
        try:
            checked = as_floats(windows)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"Windows must be an array of numbers: {error}") from error
        if checked.shape[-2:] != self._shape:
            raise ArgumentError(f"A window has the shape (history, frame_size) = {self._shape}; got {checked.shape}.")
        flat = checked.ravel()
        # One product is the fastest way to see that all is finite, and unlike a sum it does not warn of overflow.
        if math.isfinite(np.vdot(flat, flat)):
            return checked
        if bad := first_bad_value(flat.reshape(-1, *self._shape), self.names):
            raise DataError(f"In window {bad[0]}, {bad[1]}.")
        return checked

    def _scores(self, windows: Floats) -> Floats:
        flat = windows.reshape(-1, self.history * self.frame_size)
        if len(flat) < _LARGE_BATCH:
            return as_scores(self._scorer(flat), self._settings)
        with torch.no_grad():
            outputs = self._network(torch.tensor(self._scorer.inputs(flat), device=self._network.device))
        return as_scores(outputs.cpu().numpy(), self._settings)

    def _start_moments(self, windows: Floats) -> None:
        self._moments, self._change_moments = Moments(self.frame_size), Moments(self.frame_size)
        self._add_to_moments(windows)

    def _add_to_moments(self, windows: Floats) -> None:
        if self._settings.normalize:
            self._moments.add(windows)
            self._change_moments.add(np.diff(windows, axis=-2))
            self._refresh()

    def _refresh(self) -> None:
        normalizer = Normalizer(self.history, self._moments, self._change_moments if self._settings.changes else None)
        self._scorer = Scorer(self._network, normalizer if self._settings.normalize else None)

    def _adam(self) -> torch.optim.Adam:
        if self._optimizer is None:  # torch's first optimiser takes a second to import, which a frozen one is spared.
            self._optimizer = torch.optim.Adam(self._network.parameters, self._settings.learning_rate)
        return self._optimizer

    def _descend(self, real: Floats, made: Floats) -> dict[str, float]:
        inputs = (self._scorer.inputs(windows.reshape(len(windows), -1)) for windows in (real, made))
        total, figures = objective(self._network, self._settings, *inputs)
        if not math.isfinite(figures["total_loss"]):
            raise DataError("The discriminator's loss is not finite. Use normalize=True, or a lower learning_rate.")
        self._adam().zero_grad()
        torch.autograd.backward(total, inputs=self._network.parameters)
        self._adam().step()
        return figures

    def _watch_saturation(self, figures: dict[str, float]) -> None:
        is_saturated = figures["accuracy"] >= _SATURATED_ACCURACY and figures["policy_reward"] < _SATURATED_REWARD
        if self._saturated_for < _SATURATED_UPDATES:
            self._saturated_for = self._saturated_for + 1 if is_saturated else 0
            if self._saturated_for == _SATURATED_UPDATES:
                warnings.warn(
                    f"The discriminator has saturated: its accuracy is {figures['accuracy']:.1%} and the policy's mean "
                    f"style reward {figures['policy_reward']:.3f}, so the agent has little to climb. Check that the "
                    "demonstrations have the env's features, units and time step, and leave out features that the "
                    "policy cannot match. Else raise gradient_penalty or lower learning_rate.",
                    AMPWarning,
                    stacklevel=4,
                )

    def _to_bytes(self) -> bytes:
        arrays: dict[str, np.ndarray] = {"mean": self._moments.mean, "variance": self._moments.variance}
        arrays |= {"change_mean": self._change_moments.mean, "change_variance": self._change_moments.variance}
        arrays["replay"] = self._replay.contents()
        for index, parameter in enumerate(self._network.parameters):
            tensors = {"parameter": parameter, **(self._adam().state[parameter] if self.updates else {})}
            arrays |= {f"{name}_{index}": tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
        fields = {
            "frame_size": self.frame_size,
            "names": self.names,
            "settings": dataclasses.asdict(self._settings),
            "updates": self.updates,
            "frames_seen": self._moments.count,
            "changes_seen": self._change_moments.count,
            "unseen": self._replay.unseen,
            "rng": json.dumps(self._rng.bit_generator.state),
        }
        return archive.pack(_KIND, fields, arrays)

    def _from_bytes(self, content: bytes) -> None:
        with archive.opened(content, "The checkpoint") as arrays:
            self._restore(arrays, "The checkpoint")

    def _restore(self, stored: archive.Arrays, name: str) -> None:
        """In place, since wrappers may share this object. Its own settings stay, but for ``changes``."""
        manifest, arrays = archive.read_manifest(stored, _KIND, name), dict(stored)
        parameters = dict(enumerate(self._network.parameters))
        shapes = {f"parameter_{index}": tuple(parameter.shape) for index, parameter in parameters.items()}
        saved = {key: array.shape for key, array in arrays.items() if key.startswith("parameter_")}
        meaning = {key: getattr(self._settings, key) for key in ("history", "activation", "loss", "normalize")}
        if saved != shapes or not meaning.items() <= manifest["settings"].items():
            raise DataError(
                f"{name} holds a discriminator of {manifest['frame_size']} features with {manifest['settings']}. "
                "Build the wrapper with the same features and settings."
            )
        if not all(np.isfinite(array).all() for key, array in arrays.items() if key != archive.MANIFEST):
            raise DataError(f"{name}: is damaged, since some of its numbers are not finite. Use an earlier copy.")
        with torch.inference_mode(False), torch.no_grad():
            for index, parameter in parameters.items():
                parameter.copy_(torch.tensor(arrays[f"parameter_{index}"]))
            self._optimizer = None
            if manifest["updates"]:
                keys = ("step", "exp_avg", "exp_avg_sq")
                state = {index: {key: torch.tensor(arrays[f"{key}_{index}"]) for key in keys} for index in parameters}
                self._adam().load_state_dict(self._adam().state_dict() | {"state": state})
        self._moments.restore(manifest["frames_seen"], arrays["mean"], arrays["variance"])
        if manifest["version"] == 1:  # Its network learned on frames alone.
            self._settings.changes = False
        else:
            self._settings.changes = manifest["settings"]["changes"]
            self._change_moments.restore(manifest["changes_seen"], arrays["change_mean"], arrays["change_variance"])
        self.updates = manifest["updates"]
        self._replay = Replay(self._settings.replay_size, self._shape)
        self._replay.add(arrays["replay"])
        self._replay.unseen = manifest["unseen"]
        self._rng.bit_generator.state = json.loads(manifest["rng"])
        self._refresh()


def _usable_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:  # torch asserts that it was built with CUDA
        raise ArgumentError(f"device={name!r} cannot be used here ({error!s:.100}). Pass device='cpu'.") from error


def _chances(weights: Any, count: int) -> np.ndarray | None:
    if not count:
        raise ArgumentError("There are no reference windows.")
    if weights is None:
        return None
    values = as_floats(weights).astype(np.float64)
    if values.shape != (count,) or not (np.isfinite(values).all() and values.min() >= 0 and values.sum() > 0):
        raise ArgumentError(f"weights must be {count} numbers, one for each reference window: 0 or more, not all 0.")
    chances: np.ndarray = values / values.sum()
    return chances
