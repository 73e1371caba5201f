"""ExecBook-v0: where to place each child order, on a replayed order book."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
