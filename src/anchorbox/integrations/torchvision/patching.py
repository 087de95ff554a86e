"""Puts faster methods on one model's instance, and takes them off again. No class or global is touched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import _utils, retinanet
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import box_iou

from anchorbox.errors import AnchorboxError
from anchorbox.integrations.torchvision import one_stage, two_stage

_METHODS: dict[type, dict[str, Callable[..., Any]]] = {
    detection.RetinaNet: {
        "compute_loss": one_stage.retinanet_loss,
        "postprocess_detections": one_stage.retinanet_boxes,
    },
    detection.ssd.SSD: {"compute_loss": one_stage.ssd_loss, "postprocess_detections": one_stage.ssd_boxes},
    RegionProposalNetwork: {
        "assign_targets_to_anchors": two_stage.match_anchors,
        "filter_proposals": two_stage.filter_proposals,
    },
    RoIHeads: {
        "assign_targets_to_proposals": two_stage.match_proposals,
        "postprocess_detections": two_stage.final_boxes,
    },
}


class _Faster:
    """Stands in for one method. A plain object, so that `deepcopy` and `pickle` bind it to the copy."""

    def __init__(self, owner: nn.Module, name: str) -> None:
        self.owner, self.name = owner, name

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        # A trace would record our results as constants, and a part swapped in since then may do anything.
        tracing = torch.jit.is_tracing()  # type: ignore[attr-defined]
        if tracing or torch.compiler.is_exporting() or _unknown_part(self.owner):
            return getattr(type(self.owner), self.name)(self.owner, *arguments, **options)
        return _METHODS[_kind(self.owner)][self.name](self.owner, *arguments, **options)


def accelerate[M: nn.Module](model: M) -> M:
    """Speed up this RetinaNet, SSD, SSDlite, Faster R-CNN or Mask R-CNN, in place, and return it.

    Its losses, gradients, detections and `state_dict` stay the same, and it keeps its own anchor generator and
    thresholds. A model with any part that is not known is refused and left as it was. `restore` undoes it.
    """
    owners = _owners(model)
    for owner in owners:
        if part := _unknown_part(owner):
            raise AnchorboxError(f"This {type(model).__name__} has its own {part}, so it was left as it is.")
    for owner in owners:
        for name in _METHODS[_kind(owner)]:
            setattr(owner, name, _Faster(owner, name))
    return model


def restore[M: nn.Module](model: M) -> M:
    """Undo `accelerate`, in place, and return the model."""
    for module in model.modules():
        for name in [name for name, value in vars(module).items() if isinstance(value, _Faster)]:
            delattr(module, name)
    return model


def _owners(model: Any) -> list[nn.Module]:
    owners = [model.rpn, model.roi_heads] if isinstance(model, detection.FasterRCNN) else [model]
    if not all(isinstance(owner, tuple(_METHODS)) for owner in owners):
        raise AnchorboxError(
            f"accelerate knows torchvision's RetinaNet, SSD, SSDlite, Faster R-CNN and Mask R-CNN, but not this "
            f"{type(model).__name__}. If it wraps one of those, pass the model inside."
        )
    return owners


def _kind(owner: nn.Module) -> type:
    return next(kind for kind in _METHODS if isinstance(owner, kind))


def _unknown_part(owner: Any) -> str | None:
    """Anything whose work the faster methods would skip, and that is not torchvision's own."""
    kind = _kind(owner)
    skipped = [(owner, kind, name) for name in _METHODS[kind]]
    if kind is detection.RetinaNet:
        skipped += [
            (owner.head, retinanet.RetinaNetHead, "compute_loss"),
            (getattr(owner.head, "classification_head", None), retinanet.RetinaNetClassificationHead, "compute_loss"),
            (getattr(owner.head, "regression_head", None), retinanet.RetinaNetRegressionHead, "compute_loss"),
        ]
    for part, stock, name in skipped:
        method = getattr(part, name, None)
        if not isinstance(method, _Faster) and getattr(method, "__func__", None) is not getattr(stock, name):
            return f"{stock.__name__}.{name}"
    if type(owner.proposal_matcher) not in (_utils.Matcher, _utils.SSDMatcher):
        return "proposal_matcher"
    if type(owner.box_coder) is not _utils.BoxCoder:
        return "box_coder"
    return "box_similarity" if kind is RegionProposalNetwork and owner.box_similarity is not box_iou else None
