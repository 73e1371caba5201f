"""An algorithm is a Stable-Baselines3 class. A function that returns it is called only once a config names it."""

from typing import Any

from gym_exec.experiments import register_algorithm


@register_algorithm("cautious_ppo")
def cautious_ppo() -> type:
    from stable_baselines3 import PPO

    class CautiousPPO(PPO):
        """Ends an update early once the policy has moved far enough."""

        def __init__(self, *args: Any, target_kl: float = 0.02, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.target_kl = target_kl

    return CautiousPPO
