"""anchorbox: the anchor-box engine for object detection.

The public names are listed in `__init__.pyi` and load on first use, so importing costs neither Numba nor torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
