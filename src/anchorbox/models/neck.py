"""A light feature pyramid."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


def conv_block(inputs: int, outputs: int, kernel: int, stride: int = 1, *, activate: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *[nn.ReLU(inplace=True)] * activate)


class FeaturePyramid(nn.Module):
    """Gives a map of `width` channels at each of `strides`, adding levels that the backbone lacks.

    Every backbone map feeds the top-down path, so a pyramid of fine levels alone still sees the deep features.
    """

    def __init__(
        self, in_strides: Sequence[int], in_channels: Sequence[int], strides: Sequence[int], width: int
    ) -> None:
        super().__init__()
        self.in_strides, self.strides = list(in_strides), list(strides)
        self.lateral = nn.ModuleList(conv_block(channels, width, 1, activate=False) for channels in in_channels)
        halvings = max((max(strides) // in_strides[-1]).bit_length() - 1, 0)
        self.coarser = nn.ModuleList(conv_block(width, width, 3, 2) for _ in range(halvings))
        self.smooth = nn.ModuleList(conv_block(width, width, 3) for _ in strides)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        merged = [lateral(features) for lateral, features in zip(self.lateral, maps, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            merged[index] = merged[index] + functional.interpolate(merged[index + 1], size=merged[index].shape[-2:])
        by_stride = dict(zip(self.in_strides, merged, strict=True))
        for block in self.coarser:
            by_stride[2 * max(by_stride)] = block(by_stride[max(by_stride)])
        for stride in sorted(set(self.strides) - by_stride.keys(), reverse=True):  # A plain ViT has only stride 16.
            coarser = min(each for each in by_stride if each > stride)
            by_stride[stride] = functional.interpolate(by_stride[coarser], None, coarser // stride, "bilinear")
        return [smooth(by_stride[stride]) for smooth, stride in zip(self.smooth, self.strides, strict=True)]
