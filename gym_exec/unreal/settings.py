"""The PPO settings that a game asks for."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from gym_exec.errors import ArgumentError, suggest
from gym_exec.unreal.documents import Document, first_problem

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Positive = Annotated[int, Field(ge=1, lt=2**31)]
_Weight = Annotated[float, Field(ge=0)]
_Share = Annotated[float, Field(ge=0, le=1)]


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
