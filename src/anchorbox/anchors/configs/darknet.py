"""Darknet cfg: `[yolo]` and `[region]` sections, with strides traced through the layers before them."""

from pathlib import Path
from typing import NamedTuple

from anchorbox.anchors.codes import YoloCode
from anchorbox.anchors.configs.documents import as_pairs, assume
from anchorbox.anchors.presets import preset
from anchorbox.anchors.rules import BestShape
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text

_DOWNSAMPLING = ("convolutional", "conv", "maxpool", "max", "local_avgpool", "reorg", "reorg3d")


class _Section(NamedTuple):
    kind: str
    line: int
    values: dict[str, tuple[int, str]]

    def numbers(self, key: str, *default: float) -> list[float]:
        if key not in self.values:
            return list(default)
        line, text = self.values[key]
        try:
            return [float(item) for item in text.split(",") if item.strip()]
        except ValueError:
            raise AnchorboxError(f"line {line}: {key} = {text} is not a list of numbers with commas between.") from None

    def number(self, key: str, default: float) -> float:
        if len(values := self.numbers(key, default)) != 1:
            raise AnchorboxError(f"line {self.values[key][0]}: {key} takes one number, with a decimal point.")
        return values[0]


def read(path: Path) -> AnchorSpec:
    sections = _sections(read_text(path))
    net = next((each for each in sections if each.kind in ("net", "network")), _Section("net", 0, {}))
    layers = [each for each in sections if each is not net]
    heads = [
        (layer, stride)
        for layer, stride in zip(layers, _strides(layers), strict=True)
        if layer.kind in ("yolo", "region")
    ]
    if not heads:
        raise AnchorboxError("there is no [yolo] or [region] section.")
    first, strides = heads[0][0], [stride for _, stride in heads]
    if len(heads) == len(layers):
        by_size = sorted(range(len(heads)), key=lambda level: -sum(w * h for w, h in _shapes(heads[level][0], 1)))
        strides = [32 / 2 ** by_size.index(level) for level in range(len(heads))]
        assume(
            path,
            f"has no layers that give its strides, so they are taken to be {', '.join(f'{s:g}' for s in strides)}.",
        )

    kind = first.values.get("nms_kind", (0, "default"))[1]
    stock = preset("yolov2" if first.kind == "region" else "yolov3" if kind == "default" else "yolov4")
    shapes = [_shapes(layer, stride) for (layer, _), stride in zip(heads, strides, strict=True)]
    return stock.replace(
        name=path.name,
        layout=stock.layout.replace(strides=strides, shapes=shapes),
        rule=BestShape(extra_iou=first.number("iou_thresh", 1)),
        code=YoloCode(
            scale_xy=tuple(layer.number("scale_x_y", 1) for layer, _ in heads),
            size="square" if first.number("new_coords", 0) else "exp",
        ),
        postprocessing=stock.postprocessing.replace(
            diou_power=first.number("beta_nms", 0.6) if kind == "diounms" else 0.6
        ),
        input_size=(int(net.number("width", stock.input_size[0])), int(net.number("height", stock.input_size[1]))),
        resize="letterbox" if net.number("letter_box", 0) else stock.resize,
    )


def _sections(text: str) -> list[_Section]:
    sections: list[_Section] = []
    for number, whole in enumerate(text.splitlines(), 1):
        line = whole.partition("#")[0].strip().lower()
        if line.startswith("["):
            sections.append(_Section(line.strip("[] "), number, {}))
        elif sections and "=" in line and not line.startswith(";"):
            key, _, value = line.partition("=")
            sections[-1].values.setdefault(key.strip(), (number, value.strip()))  # Darknet takes the first.
    return sections


def _strides(layers: list[_Section]) -> list[float]:
    strides: list[float] = []
    for layer in layers:
        stride = strides[-1] if strides else 1
        if layer.kind == "route" or (layer.kind in ("scale_channels", "sam") and "from" in layer.values):
            source = int(layer.numbers("layers" if layer.kind == "route" else "from", -1)[0])
            if not -len(strides) <= source < len(strides):
                raise AnchorboxError(f"line {layer.line}: [{layer.kind}] reads layer {source}, which is not before it.")
            stride = strides[source]
        elif layer.kind == "upsample" or (layer.kind.startswith("reorg") and layer.number("reverse", 0)):
            stride /= layer.number("stride", 2)
        elif layer.kind in _DOWNSAMPLING:
            stride *= layer.number("stride", 1)
        strides.append(stride)
    return strides


def _shapes(head: _Section, stride: float) -> list[tuple[float, float]]:
    anchors = as_pairs(head.numbers("anchors"), f"line {head.line}: anchors")
    if (count := head.number("num", len(anchors))) != len(anchors):
        raise AnchorboxError(f"line {head.line}: num = {count:g}, but {len(anchors)} anchors are listed.")
    mask = head.numbers("mask", *range(len(anchors)))
    if wrong := [index for index in mask if index not in range(len(anchors))]:
        raise AnchorboxError(f"line {head.line}: mask names anchor {wrong[0]:g}, but {len(anchors)} are listed.")
    unit = stride if head.kind == "region" else 1  # YOLOv2 counts in cells.
    return [(anchors[int(index)][0] * unit, anchors[int(index)][1] * unit) for index in mask]
