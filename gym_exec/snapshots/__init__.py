"""Trained policies as checksummed files, and a runtime for them that needs neither torch nor the trainer."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
