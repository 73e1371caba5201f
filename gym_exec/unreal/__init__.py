"""Train games that use Unreal Engine's Learning Agents, and read and write their networks. See docs/unreal.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
