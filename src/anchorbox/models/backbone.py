"""A timm backbone, with the input normalisation that it was trained with."""

import logging
import math
from typing import Any, Self

import timm
import torch
from timm.models.efficientnet import EfficientNetFeatures
from timm.models.mobilenetv3 import MobileNetV3Features
from torch import Tensor, nn
from torch.nn import functional

from anchorbox.errors import AnchorboxError
from anchorbox.models.blueprint import Blueprint
from anchorbox.names import DEFAULT_BACKBONE


class WeightsUnavailableError(AnchorboxError):
    """Pretrained weights could not be downloaded."""


class Backbone(nn.Module):
    """From (B, 3, H, W) pixels in 0..255 to feature maps, fine to coarse, at `strides` that are powers of 2."""

    body: Any
    mean: Tensor
    std: Tensor

    def __init__(self, blueprint: Blueprint, *, pretrained: bool) -> None:
        super().__init__()
        name, finest = blueprint.backbone, min(blueprint.spec.network_strides())
        # timm also takes hub addresses and folders, which a checkpoint must not be able to send it to.
        if ":" in name or not timm.is_model(name):
            raise AnchorboxError(f"timm has no model {name!r}. Try {DEFAULT_BACKBONE}, or see timm.list_models().")
        self.body, self._fixed_size = _create(blueprint, pretrained)

        real = self.body.feature_info.reduction()
        available = list(map(_power_of_2, real))
        last_at = {stride: index for index, stride in enumerate(available) if stride >= min(finest, available[-1])}
        self.strides, self._taps = list(last_at), list(last_at.values())
        self.channels = [self.body.feature_info.channels()[index] for index in self._taps]
        self._channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        for key, default in (("mean", 0.5), ("std", 0.25)):
            values = torch.tensor(self.body.pretrained_cfg.get(key, (default,) * 3))
            self.register_buffer(key, 255 * values.view(1, -1, 1, 1))
        self._frozen: list[nn.Module] = []

    def freeze_early_layers(self) -> None:
        """Those up to stride 4. Pretrained, they suit any picture, and their large maps are the dearest to train.

        That is for a backbone whose stages are its own children. MobileNets' are not, and theirs cost little.
        """
        early = [stage["module"] for stage in self.body.feature_info.get_dicts() if stage["reduction"] <= 4]
        names, layers = zip(*self.body.named_children(), strict=True)
        last = early[-1].replace(".", "_") if early else None
        self._frozen = list(layers[: names.index(last) + 1]) if last in names else []
        for layer in self._frozen:
            layer.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen:
            layer.eval()
        return self

    def forward(self, pixels: Tensor) -> list[Tensor]:
        pixels, (height, width) = (pixels - self.mean) / self.std, pixels.shape[-2:]
        if self._fixed_size is None:
            return self._tapped(pixels)
        # Such a network sees its one size, padded right and below. Resizing that first turns 14 px patches into 16.
        canvas, seen = self._fixed_size
        pixels = functional.pad(pixels, (0, canvas[1] - width, 0, canvas[0] - height))
        maps = self._tapped(pixels if seen == canvas else functional.interpolate(pixels, seen, mode="bilinear"))
        return [
            features[..., : (height + stride - 1) // stride, : (width + stride - 1) // stride]
            for features, stride in zip(maps, self.strides, strict=True)
        ]

    def _tapped(self, pixels: Tensor) -> list[Tensor]:
        maps = self.body(pixels)
        return [maps[index].permute(0, 3, 1, 2) if self._channels_last else maps[index] for index in self._taps]


def _power_of_2(stride: int) -> int:
    return 2 ** round(math.log2(stride))


def _create(blueprint: Blueprint, pretrained: bool) -> tuple[Any, tuple[tuple[int, ...], tuple[int, ...]] | None]:
    """The network and, if it takes only one size, the (height, width) to pad to and the one to resize that to."""
    name, options, fixed_size = blueprint.backbone, dict[str, Any](features_only=True), None
    try:
        sketch: Any = timm.create_model(name, **options)
        strides = sketch.feature_info.reduction()
        whole = isinstance(sketch, MobileNetV3Features | EfficientNetFeatures)  # These run every stage anyway.
        if (deepest := blueprint.deepest_stride) and strides[0] <= deepest < strides[-1] and not whole:
            stages = zip(sketch.feature_info.out_indices, strides, strict=True)
            options["out_indices"] = tuple(index for index, stride in stages if stride <= deepest)
        if sketch.pretrained_cfg.get("fixed_input_size"):
            step = _power_of_2(strides[-1])
            cells = [math.ceil(side / step) for side in blueprint.largest_canvas[::-1]]
            fixed_size = tuple(count * step for count in cells), tuple(count * strides[-1] for count in cells)
            options["img_size"] = fixed_size[1]
        body = sketch if len(options) == 1 else timm.create_model(name, **options)
    except Exception as error:  # Each architecture refuses in its own way.
        raise AnchorboxError(f"{name} cannot serve as a backbone: {error}") from error
    return _pretrained(name, options) if pretrained else body, fixed_size


def _pretrained(name: str, options: dict[str, Any]) -> Any:
    loader = logging.getLogger("timm.models._builder")  # It warns that the classifier's weights go unused.
    was_disabled, loader.disabled = loader.disabled, True
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub's client raises many unrelated types.
        raise WeightsUnavailableError(
            f"The weights of {name} could not be loaded: {error} To train without them, pass --no-pretrained."
        ) from error
    finally:
        loader.disabled = was_disabled
