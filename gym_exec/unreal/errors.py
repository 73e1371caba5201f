"""A game's failures are the simulator errors of ``gym_exec.sim``. This one ending is the game's own."""

from gym_exec.sim.errors import SimulatorExited


class GameStopped(SimulatorExited):
    """The game ended training while it was playing, as it does when someone presses Stop."""
