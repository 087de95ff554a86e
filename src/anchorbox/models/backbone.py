"""A timm backbone, with the input normalisation that it was trained with."""

from collections.abc import Sequence
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from anchorbox.errors import AnchorboxError

DEFAULT_BACKBONE = "resnet18.a1_in1k"


class WeightsUnavailableError(AnchorboxError):
    """Pretrained weights could not be downloaded."""


class Backbone(nn.Module):
    """From (B, 3, H, W) pixels in 0..255 to feature maps, fine to coarse, starting at `finest_stride`."""

    body: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, *, finest_stride: int, pretrained: bool) -> None:
        super().__init__()
        # timm also takes hub addresses and folders, which a checkpoint must not be able to send it to.
        if ":" in name or not timm.is_model(name):
            raise AnchorboxError(f"timm has no model {name!r}. Try {DEFAULT_BACKBONE}, or see timm.list_models().")
        try:
            self.body = timm.create_model(name, pretrained=pretrained, features_only=True)
        except Exception as error:  # The hub's client raises many unrelated types.
            if not pretrained:
                raise AnchorboxError(f"{name} cannot serve as a backbone: {error}") from error
            raise WeightsUnavailableError(
                f"The weights of {name} could not be loaded: {error} To train without them, pass --no-pretrained."
            ) from error

        available: Sequence[int] = self.body.feature_info.reduction()
        last_at = {
            stride: index for index, stride in enumerate(available) if stride >= min(finest_stride, available[-1])
        }
        self.strides, self._taps = list(last_at), list(last_at.values())
        self.channels = [self.body.feature_info.channels()[index] for index in self._taps]
        if self.strides[0] > finest_stride:
            raise AnchorboxError(
                f"The anchors start at stride {finest_stride}, but {name} has strides {', '.join(map(str, available))}."
            )
        self._channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        for key, default in (("mean", 0.5), ("std", 0.25)):
            values = torch.tensor(self.body.pretrained_cfg.get(key, (default,) * 3))
            self.register_buffer(key, 255 * values.view(1, -1, 1, 1))
        self._frozen = self._early_layers() if pretrained else []
        for layer in self._frozen:
            layer.requires_grad_(False)

    def _early_layers(self) -> list[nn.Module]:
        """Those up to stride 4. Pretrained, they suit any picture, and their large maps are the dearest to train."""
        early = [stage["module"] for stage in self.body.feature_info.get_dicts() if stage["reduction"] <= 4]
        names, layers = zip(*self.body.named_children(), strict=True)
        last = early[-1].replace(".", "_") if early else None
        return list(layers[: names.index(last) + 1]) if last in names else []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen:
            layer.eval()
        return self

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.body((pixels - self.mean) / self.std)
        return [maps[index].permute(0, 3, 1, 2) if self._channels_last else maps[index] for index in self._taps]
