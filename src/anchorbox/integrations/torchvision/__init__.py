"""`accelerate(model)`: anchorbox's kernels inside one of torchvision's detectors."""

from anchorbox.integrations.torchvision.patching import accelerate, restore

__all__ = ["accelerate", "restore"]
