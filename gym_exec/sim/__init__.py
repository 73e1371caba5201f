"""``ExternalSim-v0``: a simulator in any language as a Gymnasium env, over shared memory. See docs/external-sim.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
