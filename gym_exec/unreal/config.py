"""What a game says of itself: its networks, its schemas, its buffer, and the names of its shared memory."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar

from pydantic import Field, model_validator

from gym_exec.errors import DataError
from gym_exec.unreal.documents import Document, read_json, validate
from gym_exec.unreal.hashes import hash_schema, hash_words
from gym_exec.unreal.network import MAX_BYTES
from gym_exec.unreal.networks import ROLES, Networks
from gym_exec.unreal.schema import ActionNode, ObservationNode, Size
from gym_exec.unreal.settings import PPOSettings

DATA_FILE, TRAINER_FILE = "data-config.json", "trainer-config.json"
MAX_BUFFER_BYTES = 1 << 36
# Engine 5.8 keeps these at the top of the trainer's config, and earlier ones among the PPO settings.
_MOVED_IN_58 = ("Device", "UseTensorBoard", "UseMLflow")

T = TypeVar("T")
_One = Annotated[list[T], Field(min_length=1, max_length=1)]
_AtMostOne = Annotated[list[T], Field(max_length=1)]
_Four = Annotated[list[T], Field(min_length=4, max_length=4)]
_Capacity = Annotated[int, Field(ge=1, lt=2**31)]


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
    max_episode_num: _Capacity
    max_step_num: _Capacity
    has_completions: Literal[True]
    has_final_observations: Literal[True]
    has_final_memory_states: Literal[True]
    observations: _One[_Stream]
    actions: _One[_Stream]
    action_modifiers: _AtMostOne[_Stream] = Field(default_factory=list)
    memory_states: _One[_Stream]
    rewards: _One[_Stream]


class _Schema(Document, Generic[T]):
    id: int
    root: T = Field(alias="Schema")


class _Schemas(Document):
    observations: _One[_Schema[ObservationNode]]
    actions: _One[_Schema[ActionNode]]


class _Data(Document):
    networks: _Four[_Network]
    replay_buffers: _One[_Buffer]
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


class _NetworkName(Document):
    network_id: int
    guid: str


class _BufferNames(Document):
    episode_starts_guid: str
    episode_lengths_guid: str
    episode_completion_modes_guid: str
    episode_final_observations_guids: _One[str]
    episode_final_memory_states_guids: _One[str]
    observations_guids: _One[str]
    actions_guids: _One[str]
    action_modifiers_guids: _AtMostOne[str] = Field(default_factory=list)
    memory_states_guids: _One[str]
    rewards_guids: _One[str]


class _Names(Document):
    process_num: Literal[1] = 1
    network_guids: _Four[_NetworkName]
    replay_buffers: _One[_BufferNames]


class _NamesInside(Document):
    shared_memory: _Names


@dataclass(frozen=True)
class GameConfig:
    """A game's description of itself. ``modifier_size`` is 0 where actions have no masks, as in the 5.5 dialect."""

    dialect: Literal["5.5", "5.6", "5.8"]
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
    return GameConfig(
        dialect="5.5" if not is_split else "5.8" if "Device" in trainer else "5.6",
        observations=data.schemas.observations[0].root,
        actions=data.schemas.actions[0].root,
        memory_size=buffer.memory_states[0].vector_dimension_num,
        modifier_size=sum(stream.vector_dimension_num for stream in buffer.action_modifiers),
        max_episodes=buffer.max_episode_num,
        max_steps=buffer.max_step_num,
        network_bytes=tuple(network.max_byte_num for network in data.networks),
        settings=settings,
    )


class Placement(NamedTuple):
    """An array in shared memory."""

    segment: str
    dtype: str
    shape: tuple[int, ...]


def read_placements(path: Path, config: GameConfig) -> dict[str, Placement]:
    """Where one game's arrays are, by network role or by the name that they have in a batch."""
    content = read_json(path)
    is_split = config.dialect != "5.5"
    names = validate(_Names, content, path) if is_split else validate(_NamesInside, content, path).shared_memory
    buffer, episodes, steps = names.replay_buffers[0], config.max_episodes, config.max_steps
    if [item.network_id for item in names.network_guids] != [0, 1, 2, 3]:
        raise DataError(f"{path}: the NetworkId values of NetworkGuids are not 0, 1, 2, 3. Start the game again.")
    if config.modifier_size and not buffer.action_modifiers_guids:
        raise DataError(f"{path}: ActionModifiersGuids is missing, though the game has modifiers. Start it again.")

    def floats(guids: list[str], *shape: int) -> Placement:
        return Placement(guids[0] if guids else "", "<f4", shape)

    placements = {
        **{
            role: Placement(item.guid, "u1", (size,))
            for role, item, size in zip(ROLES, names.network_guids, config.network_bytes, strict=True)
        },
        "starts": Placement(buffer.episode_starts_guid, "<i4", (episodes,)),
        "lengths": Placement(buffer.episode_lengths_guid, "<i4", (episodes,)),
        "completions": Placement(buffer.episode_completion_modes_guid, "u1", (episodes,)),
        "final_observations": floats(
            buffer.episode_final_observations_guids, episodes, config.observations.vector_size
        ),
        "final_memories": floats(buffer.episode_final_memory_states_guids, episodes, config.memory_size),
        "observations": floats(buffer.observations_guids, steps, config.observations.vector_size),
        "actions": floats(buffer.actions_guids, steps, config.actions.vector_size),
        "modifiers": floats(buffer.action_modifiers_guids, steps, config.modifier_size),
        "memories": floats(buffer.memory_states_guids, steps, config.memory_size),
        "rewards": floats(buffer.rewards_guids, steps),
    }
    used = [item.segment for item in placements.values() if all(item.shape)]
    if len(set(used)) < len(used):
        raise DataError(f"{path} gives two arrays the same shared memory. Start the game again.")
    return placements
