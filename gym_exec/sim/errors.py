"""The ways in which a simulator can fail. After any of them the link is closed and a launched simulator is gone."""

from gym_exec.errors import GymExecError


class SimulatorError(GymExecError, RuntimeError):
    """Base of the errors below. Raised itself when the machine cannot provide the link."""


class SimulatorNeverConnected(SimulatorError, TimeoutError):
    """The simulator did not connect in time."""


class SimulatorExited(SimulatorError, ConnectionError):
    """The simulator ended, or closed its side of the link."""


class SimulatorStalled(SimulatorError, TimeoutError):
    """The simulator is alive but did not answer in time."""


class SimulatorFailed(SimulatorError):
    """The simulator reported an error of its own."""


class ProtocolError(SimulatorError, ValueError):
    """The other side broke the protocol."""
