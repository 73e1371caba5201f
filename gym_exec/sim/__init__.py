"""``ExternalSim-v0``: a simulator in any language as a Gymnasium env, over shared memory. See docs/external-sim.md."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports
from gym_exec.sim.errors import (
    ProtocolError,
    SimulatorError,
    SimulatorExited,
    SimulatorFailed,
    SimulatorNeverConnected,
    SimulatorStalled,
)

if TYPE_CHECKING:
    from gym_exec.sim.build import build_simulator, include_dir
    from gym_exec.sim.env import ExternalSimEnv
    from gym_exec.sim.server import serve
    from gym_exec.sim.simulator import Simulator
    from gym_exec.sim.vector_env import ExternalSimVectorEnv

__all__ = [
    "ExternalSimEnv",
    "ExternalSimVectorEnv",
    "ProtocolError",
    "Simulator",
    "SimulatorError",
    "SimulatorExited",
    "SimulatorFailed",
    "SimulatorNeverConnected",
    "SimulatorStalled",
    "build_simulator",
    "include_dir",
    "serve",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "ExternalSimEnv": ".env",
        "ExternalSimVectorEnv": ".vector_env",
        "Simulator": ".simulator",
        "build_simulator": ".build",
        "include_dir": ".build",
        "serve": ".server",
    },
)
