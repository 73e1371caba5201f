"""What a game says of itself in the engine's JSON files: its PPO settings, networks, schemas and buffer."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.unreal.networks import MAX_BYTES, ROLES, Networks, read_bounded
from gym_exec.unreal.schema import ActionNode, Document, ObservationNode, Size, hash_schema, hash_words

MAX_JSON_BYTES = 1 << 24
MAX_JSON_DEPTH = 64
_ADVICE = "Use the file as the game wrote it; the formats of Unreal Engine 5.5, 5.6 and 5.8 are known."
DATA_FILE, TRAINER_FILE = "data-config.json", "trainer-config.json"
MAX_BUFFER_BYTES = 1 << 36
# Engine 5.8 keeps these at the top of the trainer's config, and earlier ones among the PPO settings.
_MOVED_IN_58 = ("Device", "UseTensorBoard", "UseMLflow")

Dialect = Literal["5.5", "5.6", "5.8"]
D = TypeVar("D", bound=Document)
T = TypeVar("T")
One = Annotated[list[T], Field(min_length=1, max_length=1)]
AtMostOne = Annotated[list[T], Field(max_length=1)]
Four = Annotated[list[T], Field(min_length=4, max_length=4)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Positive = Annotated[int, Field(ge=1, lt=2**31)]
_Weight = Annotated[float, Field(ge=0)]
_Share = Annotated[float, Field(ge=0, le=1)]


class IncompleteFile(DataError):
    """Missing or not JSON, as a file is while a game writes it."""


def read_json(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise IncompleteFile(f"There is no {path}. The game writes it when it starts training.")
    data = read_bounded(path, MAX_JSON_BYTES)
    too_deep = DataError(f"{path} is nested deeper than the limit of {MAX_JSON_DEPTH} levels. {_ADVICE}")
    try:
        content = json.loads(data)  # Given bytes, it tells UTF-8 from UTF-16 and skips a byte-order mark.
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise IncompleteFile(f"{path} is cut off, or is not JSON in UTF-8 or UTF-16: {error}. {_ADVICE}") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds a JSON {type(content).__name__}, not an object. {_ADVICE}")
    level: list[Any] = [content]
    for _ in range(MAX_JSON_DEPTH):
        groups = (item.values() if isinstance(item, dict) else item for item in level)
        level = [value for group in groups for value in group if isinstance(value, dict | list)]
    if level:
        raise too_deep
    return content


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The key at fault, and what is wrong with it."""
    found = error.errors(include_url=False)[0]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in found["loc"]).lstrip(".")
    if found["type"] == "missing":
        return key, "is missing"
    if found["type"] == "value_error":
        return key, str(found["ctx"]["error"])
    return key, f"is {found['input']!r:.60}: {found['msg'][0].lower()}{found['msg'][1:]}"


def validate(model: type[D], content: Any, path: Path) -> D:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        key, problem = first_problem(error)
        raise DataError(f"{path}: {key or 'the config'} {problem}. {_ADVICE}") from None


class PPOSettings(Document):
    """The defaults are the engine's. docs/unreal.md says what each one does here."""

    iteration_num: _Count = 1_000_000
    iterations_per_gather: _Positive = 32
    critic_warmup_iterations: _Count = 8
    learning_rate_policy: _Weight = 1e-4
    learning_rate_critic: _Weight = 1e-3
    learning_rate_decay: _Share = 1.0
    weight_decay: _Weight = 1e-4
    policy_batch_size: _Positive = 1024
    critic_batch_size: _Positive = 4096
    policy_window: _Positive = 16
    epsilon_clip: _Weight = 0.2
    action_surrogate_weight: _Weight = 1.0
    action_entropy_weight: _Weight = 0.0
    action_regularization_weight: _Weight = 1e-3
    return_regularization_weight: _Weight = 1e-4
    gae_lambda: _Share = 0.95
    discount_factor: _Share = 0.99
    advantage_normalization: bool = True
    advantage_min: float = 0.0
    advantage_max: float = 10.0
    use_grad_norm_max_clipping: bool = False
    grad_norm_max: _Weight = 0.5
    trim_episode_start_step_num: _Count = 0
    trim_episode_end_step_num: _Count = 0
    seed: int = 1234
    device: Literal["GPU", "CPU"] = "GPU"
    use_tensor_board: bool = False
    save_snapshots: bool = False
    iterations_per_snapshot: _Positive = 1000
    use_mlflow: bool = Field(default=False, alias="UseMLflow")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.advantage_min > self.advantage_max:
            raise ValueError(f"has AdvantageMin {self.advantage_min} above AdvantageMax {self.advantage_max}")
        return self

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A copy with ``changes``, whose keys are the engine's names, such as ``EpsilonClip``."""
        values = self.model_dump(by_alias=True)
        for name in changes:
            if name not in values:
                raise ArgumentError(f"There is no PPO setting {name!r}. {suggest(str(name), values)}")
        try:
            return self.model_validate({**values, **changes})
        except ValidationError as error:
            key, problem = first_problem(error)
            raise ArgumentError(f"The setting {key or 'list'} {problem}.") from None


class _Trainer(Document):
    trainer_method: Literal["PPO"]
    settings: PPOSettings = Field(default=PPOSettings(), alias="PPOSettings")


class _Network(Document):
    id: int
    max_byte_num: Annotated[int, Field(ge=1, le=MAX_BYTES)]


class _Stream(Document):
    vector_dimension_num: Size
    schema_id: int = 0


class _Buffer(Document):
    id: Literal[0]
    max_episode_num: _Positive
    max_step_num: _Positive
    has_completions: Literal[True]
    has_final_observations: Literal[True]
    has_final_memory_states: Literal[True]
    observations: One[_Stream]
    actions: One[_Stream]
    action_modifiers: AtMostOne[_Stream] = Field(default_factory=list)
    memory_states: One[_Stream]
    rewards: One[_Stream]


class _Schema(Document, Generic[T]):
    id: int
    root: T = Field(alias="Schema")


class _Schemas(Document):
    observations: One[_Schema[ObservationNode]]
    actions: One[_Schema[ActionNode]]


class _Data(Document):
    networks: Four[_Network]
    replay_buffers: One[_Buffer]
    schemas: _Schemas

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [network.id for network in self.networks] != [0, 1, 2, 3]:
            raise ValueError("has Networks whose Id values are not 0, 1, 2, 3")
        buffer, observation, action = self.replay_buffers[0], self.schemas.observations[0], self.schemas.actions[0]
        for name, streams, width, schema_id in (
            ("Observations", buffer.observations, observation.root.vector_size, observation.id),
            ("Actions", buffer.actions, action.root.vector_size, action.id),
            ("ActionModifiers", buffer.action_modifiers, action.root.modifier_width, action.id),
            ("Rewards", buffer.rewards, 1, 0),
        ):
            for stream in streams:
                if (stream.vector_dimension_num, stream.schema_id) != (width, schema_id):
                    raise ValueError(
                        f"has {name} with VectorDimensionNum {stream.vector_dimension_num} and SchemaId "
                        f"{stream.schema_id}, where {width} and {schema_id} are needed"
                    )
        return self


@dataclass(frozen=True)
class GameConfig:
    """A game's description of itself. ``modifier_size`` is 0 where actions have no masks, as in the 5.5 dialect."""

    dialect: Dialect
    observations: ObservationNode
    actions: ActionNode
    memory_size: int
    modifier_size: int
    max_episodes: int
    max_steps: int
    network_bytes: tuple[int, ...]
    settings: PPOSettings

    def compatibility_hashes(self) -> tuple[int, int, int, int]:
        """What the engine expects of the policy, critic, encoder and decoder."""
        if self.dialect == "5.8":
            warnings.warn(
                "Engine 5.8's compatibility hashes are assumed to be 5.6's. If the engine rejects the networks, copy "
                "compatibility_hash from snapshots that the game saved.",
                stacklevel=2,
            )
        inputs = self.memory_size, self.observations.encoded_size
        schemas = hash_schema(self.observations, self.dialect), hash_schema(self.actions, self.dialect)
        return hash_words(*inputs, self.actions.encoded_size), hash_words(*inputs), *schemas


def check_sizes(networks: Networks, config: GameConfig) -> None:
    """Refuse networks that do not lead from the game's observations to its actions."""
    seen, memory = config.observations.encoded_size, config.memory_size
    expected = [
        (seen + memory, config.actions.encoded_size + memory),
        (seen + memory, 1),
        (config.observations.vector_size, seen),
        (config.actions.encoded_size, config.actions.distribution_size),
    ]
    for role, network, (inputs, outputs) in zip(ROLES, networks, expected, strict=True):
        if (network.input_size, network.output_size) != (inputs, outputs):
            raise DataError(
                f"The {role} has {network.input_size} inputs and {network.output_size} outputs, but the game's config "
                f"needs {inputs} and {outputs}. Use networks made for this game's schemas and memory size."
            )


def _read_settings(trainer: dict[str, Any], path: Path) -> PPOSettings:
    settings = validate(_Trainer, trainer, path).settings
    known = {*settings.model_dump(by_alias=True), "MLflowTrackingUri"}
    if unknown := [name for name in trainer.get("PPOSettings", {}) if name not in known]:
        warnings.warn(f"{path}: these PPO settings are not known, and have no effect: {unknown!r:.300}.", stacklevel=3)
    moved = validate(PPOSettings, {name: trainer[name] for name in _MOVED_IN_58 if name in trainer}, path)
    return settings.model_copy(update=moved.model_dump(exclude_unset=True))


def read_config(path: str | os.PathLike[str]) -> GameConfig:
    """The config that a game wrote: the ``Configs`` folder of engine 5.6 or 5.8, or the one JSON file of 5.5.

    Raises:
        DataError: It is damaged, contradicts itself, or is not for PPO.
    """
    place = Path(path).expanduser()
    if place.name in (DATA_FILE, TRAINER_FILE):
        place = place.parent
    is_split = place.is_dir()
    trainer_path, data_path = (place / TRAINER_FILE, place / DATA_FILE) if is_split else (place, place)
    trainer = read_json(trainer_path)
    settings = _read_settings(trainer, trainer_path)
    data = validate(_Data, read_json(data_path), data_path)
    buffer = data.replay_buffers[0]
    streams = [*buffer.observations, *buffer.actions, *buffer.action_modifiers, *buffer.memory_states, *buffer.rewards]
    size = 4 * max(buffer.max_step_num, buffer.max_episode_num) * sum(item.vector_dimension_num for item in streams)
    if size > MAX_BUFFER_BYTES:
        raise DataError(f"{data_path}: the buffer's {size:,} bytes pass the limit of {MAX_BUFFER_BYTES:,}. Shorten it.")
    dialect: Dialect = "5.5"
    if is_split:
        dialect = "5.8" if "Device" in trainer else "5.6"
    return GameConfig(
        dialect=dialect,
        observations=data.schemas.observations[0].root,
        actions=data.schemas.actions[0].root,
        memory_size=buffer.memory_states[0].vector_dimension_num,
        modifier_size=sum(stream.vector_dimension_num for stream in buffer.action_modifiers),
        max_episodes=buffer.max_episode_num,
        max_steps=buffer.max_step_num,
        network_bytes=tuple(network.max_byte_num for network in data.networks),
        settings=settings,
    )
