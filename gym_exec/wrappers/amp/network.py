"""The discriminator's MLP twice: in torch to be trained, and as a NumPy copy that scores a few windows far faster."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from gym_exec.wrappers.amp.frames import Floats

CLIP = 10.0
_ZERO, _ONE, _HALF, _LEAK = (np.array(value, np.float32) for value in (0, 1, 0.5, 0.01))

# The NumPy forms may overwrite their input.
ACTIVATIONS: dict[str, tuple[Callable[[torch.Tensor], torch.Tensor], Callable[[Floats], Floats]]] = {
    "relu": (functional.relu, lambda x: np.maximum(x, _ZERO, out=x)),
    "leaky_relu": (functional.leaky_relu, lambda x: np.maximum(x, _LEAK * x, out=x)),
    "elu": (functional.elu, lambda x: np.maximum(x, np.expm1(np.minimum(x, _ZERO)), out=x)),
    "silu": (functional.silu, lambda x: _HALF * x * (_ONE + np.tanh(_HALF * x))),
    "tanh": (torch.tanh, lambda x: np.tanh(x, out=x)),
}


class Network:
    """Bare tensors and not a module: there is no training mode to leave on, and torch's global seed is not drawn on."""

    def __init__(self, sizes: Sequence[int], activation: str, device: torch.device, rng: np.random.Generator) -> None:
        self.activation, self.device = activation, device
        self.parameters = [
            torch.tensor(rng.uniform(-1, 1, shape) / inputs**0.5, dtype=torch.float32, device=device).requires_grad_()
            for inputs, outputs in pairwise([*sizes, 1])
            for shape in ((inputs, outputs), (outputs,))
        ]

    @property
    def weights(self) -> list[torch.Tensor]:
        return self.parameters[::2]

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        *hidden, (weight, bias) = zip(self.weights, self.parameters[1::2], strict=True)
        for hidden_weight, hidden_bias in hidden:
            inputs = ACTIVATIONS[self.activation][0](torch.addmm(hidden_bias, inputs, hidden_weight))
        return torch.addmm(bias, inputs, weight)[:, 0]


class Scorer:
    """The network and the normaliser as they are now."""

    def __init__(self, network: Network, mean: np.ndarray | None, std: np.ndarray) -> None:
        """``mean`` and ``std`` span a flat window. With no ``mean``, inputs stay as they are."""
        arrays = [parameter.detach().cpu().numpy().copy() for parameter in network.parameters]
        weights, biases = arrays[::2], arrays[1::2]
        if network.activation == "relu":
            # relu(x + b) is max(x, -b) + b, and that last b can move into the next layer's bias: one pass, not two.
            for layer in range(len(weights) - 1):
                biases[layer + 1] += biases[layer] @ weights[layer + 1]
                biases[layer] *= -1
        self._hidden = list(zip(weights[:-1], biases[:-1], strict=True))
        self._last_weight, self._last_bias = weights[-1][:, 0], biases[-1][0]
        self._activation = network.activation
        self._mean = None if mean is None else mean.astype(np.float32)
        self._std = std.astype(np.float32)
        self._low, self._high = np.array(-CLIP, np.float32), np.array(CLIP, np.float32)

    def inputs(self, flat: Floats) -> Floats:
        if self._mean is None:
            return flat
        inputs = flat - self._mean
        inputs /= self._std
        np.maximum(inputs, self._low, out=inputs)
        np.minimum(inputs, self._high, out=inputs)
        return inputs

    def __call__(self, flat: Floats) -> Floats:
        """The network's output for a flat window, or for a row of them each."""
        values = self.inputs(flat)
        for weight, bias in self._hidden:
            values = values.dot(weight)
            if self._activation == "relu":
                np.maximum(values, bias, out=values)
            else:
                values += bias
                values = ACTIVATIONS[self._activation][1](values)
        outputs: Floats = values.dot(self._last_weight) + self._last_bias
        return outputs
