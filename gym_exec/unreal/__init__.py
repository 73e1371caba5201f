"""Train games that use Unreal Engine's Learning Agents, and read and write their networks. See docs/unreal.md."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports

if TYPE_CHECKING:
    from gym_exec.unreal.batch import Batch
    from gym_exec.unreal.config import GameConfig, read_config
    from gym_exec.unreal.export import export_policy
    from gym_exec.unreal.game import GameStopped
    from gym_exec.unreal.link import GameLink, Timeouts
    from gym_exec.unreal.network import Network, read_network
    from gym_exec.unreal.networks import Networks, read_networks
    from gym_exec.unreal.ppo import UnrealPPO
    from gym_exec.unreal.session import train
    from gym_exec.unreal.start import attach, listen

__all__ = [
    "Batch",
    "GameConfig",
    "GameLink",
    "GameStopped",
    "Network",
    "Networks",
    "Timeouts",
    "UnrealPPO",
    "attach",
    "export_policy",
    "listen",
    "read_config",
    "read_network",
    "read_networks",
    "train",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Batch": ".batch",
        "GameConfig": ".config",
        "GameLink": ".link",
        "GameStopped": ".game",
        "Network": ".network",
        "Networks": ".networks",
        "Timeouts": ".link",
        "UnrealPPO": ".ppo",
        "attach": ".start",
        "export_policy": ".export",
        "listen": ".start",
        "read_config": ".config",
        "read_network": ".network",
        "read_networks": ".networks",
        "train": ".session",
    },
)
