"""Specs, grids and presets."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, submodules=["layouts"])[0]  # For `anchorbox.layouts`.
