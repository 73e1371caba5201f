"""Train an AMP wrapper's discriminator beside a Stable-Baselines3 agent."""

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_exec._arguments import whole_number
from gym_exec._envs import env_layers
from gym_exec.callbacks.amp_replay import Rescorer
from gym_exec.errors import ArgumentError
from gym_exec.vec.amp import VecAMPReward
from gym_exec.wrappers.amp.core import Core
from gym_exec.wrappers.amp.env import AMPReward
from gym_exec.wrappers.amp.returns import mean_returns
from gym_exec.wrappers.auto_restart import AutoRestart

_OFF_POLICY_EVERY_STEPS = 256


class AMPCallback(BaseCallback):
    """Update the discriminator of the training env's ``VecAMPReward`` or ``AMPReward``, and log under ``amp/``.

    ```python
    PPO("MlpPolicy", VecAMPReward(make_vec_env("Pendulum-v1", 8), "demos.npz")).learn(100_000, AMPCallback())
    ```

    With an off-policy algorithm, each sampled step is scored again by the discriminator as it is then. That needs
    ``VecNormalize`` outside the AMP wrapper, and does not work with ``HerReplayBuffer``. Checkpoints include the
    discriminator, so pass this callback to ``resume`` as well as to ``learn``.

    Args:
        every_steps: The least number of timesteps between updates, which come at the ends of rollouts. By default
            every rollout has one; with an off-policy algorithm, whose rollouts are a step or so, every 256 timesteps.
    """

    def __init__(self, *, every_steps: int | None = None) -> None:
        super().__init__()
        self._every_steps = None if every_steps is None else whole_number("every_steps", every_steps, least=1)
        self._cores: list[Core] = []
        self._rescorer: Rescorer | None = None
        self._restored: bytes | None = None
        self._steps_waited = 0

    def _on_training_start(self) -> None:
        self._cores = _find_cores(self.training_env)
        if self._restored is not None:
            self._cores[0].discriminator._from_bytes(self._restored)
            self._restored = None
        is_off_policy = isinstance(self.model, OffPolicyAlgorithm)
        self._rescorer = Rescorer(getattr(self.model, "replay_buffer", None), self._cores) if is_off_policy else None
        self._interval = self._every_steps or (_OFF_POLICY_EVERY_STEPS if is_off_policy else 1)

    def _on_step(self) -> bool:
        self._steps_waited += self.training_env.num_envs
        if self._rescorer is not None:
            self._rescorer.expect_step()
        return True

    def _on_rollout_end(self) -> None:
        if self._steps_waited < self._interval:
            return
        self._steps_waited, core = 0, self._cores[0]
        figures = core.update() if core.discriminator._replay.unseen else {}
        figures |= mean_returns([episode for each in self._cores for episode in each.returns.finished])
        for name, value in (figures | {"updates": core.discriminator.updates}).items():
            self.logger.record(f"amp/{name}", value)

    def checkpoint_state(self) -> bytes | None:
        """The discriminator of an ``AMPReward``. A ``VecAMPReward`` takes part in checkpoints itself."""
        if not self._cores or any(isinstance(layer, VecAMPReward) for layer in env_layers(self.training_env)):
            return self._restored
        return self._cores[0].discriminator._to_bytes()

    def restore_checkpoint_state(self, state: bytes | None) -> None:
        self._restored = state


def _find_cores(venv: VecEnv) -> list[Core]:
    """One for all envs, or one for each with a discriminator that they share."""
    layers = env_layers(venv)
    around = [layer._amp for layer in layers if isinstance(layer, VecAMPReward)]
    if len(around) > 1:
        raise ArgumentError("AMPCallback trains one VecAMPReward, and the env has several. Give them update_every=.")
    if around:
        return around
    advice = "Wrap the whole VecEnv instead: VecAMPReward(venv, demos)."
    if not all(venv.env_is_wrapped(AMPReward)):
        raise ArgumentError("AMPCallback needs an env with a style reward: VecAMPReward(venv, demos).")
    if not isinstance(layers[-1], DummyVecEnv):
        raise ArgumentError(f"Each worker's AMPReward has its own discriminator, which no update reaches. {advice}")
    cores = []
    for env in layers[-1].envs:
        outermost = next(layer for layer in env_layers(env) if isinstance(layer, AMPReward | AutoRestart))
        if isinstance(outermost, AutoRestart):
            raise ArgumentError("A restart would replace the discriminator. Put AutoRestart inside AMPReward.")
        cores.append(outermost._amp)
    if any(core.discriminator is not cores[0].discriminator for core in cores):
        raise ArgumentError(f"Each env's AMPReward has its own discriminator, but the agent needs one reward. {advice}")
    return cores
