"""Adversarial Motion Priors (Peng et al., 2021) as wrappers. The public names are in ``gym_exec.wrappers``."""


class AMPWarning(UserWarning):
    """The style reward is probably not teaching what it should."""
