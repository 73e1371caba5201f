# ruff: noqa: C408
import json
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

import gym_exec.unreal
from gym_exec.unreal import Timeouts, attach, listen
from gym_exec.unreal.layers import make_layer
from tests.programs import PREBUILT, ROOT

EXAMPLES = ROOT / "examples" / "unreal"
SHARED_MEMORY = Path("/dev/shm")
PATIENT = Timeouts(connect_s=120, batch_s=120, answer_s=120)
QUICK_LEARNING = json.loads((EXAMPLES / "stand_in" / "settings.json").read_text())


needs_dev_shm = pytest.mark.skipif(sys.platform != "linux", reason="looks at segments in /dev/shm")


def engine_python(dialect):
    """An interpreter with the engine's NumPy and without gym-exec. 5.8's NumPy is not known, so it has 5.6's."""
    venv = (PREBUILT or ROOT / ".venv-engine") / ("5.5" if dialect == "5.5" else "5.6")
    python = venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        pytest.skip("there is no interpreter like the engine's; run tools/engine-pythons")
    return python


def settings_option(settings):
    return f"--settings={json.dumps(settings)[1:-1]}"


TINY = ["--max-steps=96", "--hidden=8", settings_option({"IterationsPerGather": 2, "CriticWarmupIterations": 1})]


def segments_named_in(folder):
    """The shared memory that the games' JSON files under ``folder`` name, and that exists."""
    names = set()
    for file in folder.rglob("Configs/*.json"):
        text = file.read_bytes().replace(b"\0", b"").decode(errors="ignore")
        names |= {word for word in text.split('"') if len(word) == 38 and word[0] == "{" and word[-1] == "}"}
    return [SHARED_MEMORY / name for name in sorted(names) if (SHARED_MEMORY / name).exists()]


class Arena(ExitStack):
    """Starts stand-in games, and clears away them and what they leave."""

    def __init__(self, program, folder):
        super().__init__()
        self.program, self.folder = program, folder
        self.callback(self._remove_segments)

    def _remove_segments(self):
        for segment in segments_named_in(self.folder):
            segment.unlink()

    def spawn(self, command):
        process = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        )
        self.callback(process.kill)
        return process

    def game(self, *options):
        # Of two values the first counts. The default timeout is one that a busy machine cannot trip.
        return self.spawn([self.program, *options, "-LearningAgentsTimeout=120"])

    def listen(self, games=1, timeouts=PATIENT):
        link = listen(self.folder / "run", games=games, timeouts=timeouts)
        self.callback(link.close)
        return link

    def start(self, *options, dialect="5.6", timeouts=PATIENT):
        """A link that has yet to connect, and its game."""
        if dialect != "5.5":
            link = self.listen(timeouts=timeouts)
            return link, self.game(*options, f"--dialect={dialect}", *link.game_options[0])
        game = self.game(*options, "--dialect=5.5", f"--intermediate={self.folder}")
        argv = json.loads(game.stdout.readline())
        self.callback((SHARED_MEMORY / argv[4]).unlink, missing_ok=True)
        link = attach(argv, timeouts=timeouts)
        self.callback(link.close)
        return link, game

    def connected(self, *options, **arguments):
        link, game = self.start(*options, **arguments)
        link.connect([game])
        return link, game

    def evaluate(self, network, inputs):
        """What the stand-in's own arithmetic makes of ``inputs``."""
        file = self.folder / "evaluated.bin"
        file.write_bytes(network if isinstance(network, bytes) else network.to_bytes())
        text = " ".join(f"{value:.9g}" for value in np.ravel(inputs))
        done = subprocess.run(
            [self.program, f"--evaluate={file}"], input=text, capture_output=True, text=True, check=True
        )
        return np.array([line.split() for line in done.stdout.splitlines()], np.float32)


def give_cue(game):
    with suppress(OSError):
        game.stdin.write("\n")
        game.stdin.flush()


def last_words(game, status=0):
    assert game.wait(timeout=500) == status  # Under Wine, on a busy machine, importing torch takes minutes.
    return game.stdout.read()


def trained_score(arena, steps, *options, dialect="5.6"):
    """As the game measures it, with the networks that it was last sent."""
    link, game = arena.connected(*options, settings_option(QUICK_LEARNING), dialect=dialect)
    with link:
        gym_exec.unreal.UnrealPPO(link).learn(steps)
    return float(last_words(game).split("score")[-1])


def layer_zoo(seed=0):
    """A layer of every kind, with random numbers."""
    rng = np.random.default_rng(seed)

    def floats(*shape):
        return rng.normal(size=shape).astype("f4")

    def linear(inputs, outputs, kind="Linear"):
        return make_layer(
            kind, inputs=inputs, outputs=outputs, bias=floats(outputs), weight=floats(inputs, outputs) / 2
        )

    def linears(*sizes):
        return [linear(*pair) for pair in sizes]

    positive = 0.5 + abs(floats(3))
    splits = {"k": 2, "input_sizes": np.array([2, 3], "u4"), "output_sizes": np.array([4, 1], "u4")}
    attention = {"value_size": 3, "attention_size": 2, "heads": 2}
    cell = zip(
        ("remember", "passthrough", "update", "from_input"), linears((5, 2), (5, 4), (5, 2), (5, 4)), strict=True
    )
    film = {"prefix_in": 2, "prefix_out": 3, "condition_in": 1, "condition_out": 6, "postfix_in": 3, "postfix_out": 2}
    levels = rng.integers(65536, size=(3, 5)).astype("u2")
    convolution = dict(inputs=2, outputs=3, kernel=3, padding=1, mode=0, bias=floats(3))
    fields = {
        "Sequence": dict(k=2, layers=linears((3, 4), (4, 2))),
        **{kind: dict(n=3, mean=floats(3), scale=positive) for kind in ("Normalize", "Denormalize")},
        **{kind: linear(3, 5).fields for kind in ("Linear", "LipschiztLinear")},
        "CompressedLinear": dict(
            inputs=3, outputs=5, offset=-positive, scale=positive / 32768, bias=floats(5), levels=levels
        ),
        "MultiLinear": dict(blocks=2, inputs=3, outputs=4, bias=floats(2, 4), weight=floats(2, 3, 4)),
        **{kind: dict(n=3) for kind in ("ReLU", "ELU", "TanH", "GELU", "Copy")},
        "PReLU": dict(n=3, slope=floats(3)),
        "MemoryCell": dict(cell, inputs=3, outputs=4, memory=2, from_memory=linear(2, 4)),
        "Concat": dict(splits, layers=linears((2, 4), (3, 1))),
        "Array": dict(n=3, inputs=2, outputs=4, element=linear(2, 4)),
        "AggregateSet": dict(
            attention,
            n=3,
            inputs=2,
            outputs=5,
            element=linear(2, 5),
            query=linear(5, 4),
            key=linear(5, 4),
            value=linear(5, 6),
        ),
        "AggregateOrExclusive": dict(
            splits, encoding_size=3, layers=linears((2, 4), (3, 1)), encoders=linears((4, 3), (1, 3))
        ),
        "AggregateOrInclusive": dict(
            splits,
            **attention,
            layers=linears((2, 4), (3, 1)),
            queries=linears((4, 4), (1, 4)),
            keys=linears((4, 4), (1, 4)),
            values=linears((4, 6), (1, 6)),
        ),
        "Clamp": dict(n=3, low=-positive / 2, high=positive / 3),
        "SparseMixtureOfExperts": dict(inputs=3, outputs=2, gate=linear(3, 4), k=4, experts=linears(*4 * [(3, 2)])),
        "LayerNorm": dict(n=3, offset=floats(3), scale=positive, epsilon=np.array(0.01, "f4")),
        "Tile": dict(inputs=3, repeats=2),
        "Spread": dict(k=2, inputs=3, output_sizes=splits["output_sizes"], layers=linears((3, 4), (3, 1))),
        "Slice": dict(inputs=5, offset=1, size=3),
        "Residual": dict(n=3, layer=linear(3, 3)),
        "FiLM": dict(film, prefix=linear(2, 3), condition=linear(1, 6), postfix=linear(3, 2)),
        "GRUCell": dict(inputs=3, memory=2, reset=linear(5, 2), update=linear(5, 2), candidate=linear(5, 2)),
        "Conv1d": dict(convolution, length=4, mode=1, weight=floats(3, 2, 3) / 2, layer=linear(3, 8)),
        "Conv2d": dict(convolution, height=4, width=5, stride=2, weight=floats(3, 2, 3, 3) / 4, layer=linear(3, 40)),
        "Softmax": dict(n=3),
    }
    return {kind: make_layer(kind, **values) for kind, values in fields.items()}
