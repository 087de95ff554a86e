"""YOLOv5 and YOLOv7 model YAML. Strides are not written there, so they are traced through the layers."""

import math
from pathlib import Path
from typing import Any

from anchorbox.anchors.configs.documents import as_pairs, assume
from anchorbox.anchors.configs.expressions import known
from anchorbox.anchors.presets import preset
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError

# Which argument of a layer is its stride.
_STRIDE_ARGUMENT = dict.fromkeys(
    ("Conv", "DWConv", "GhostConv", "GhostBottleneck", "RepConv", "RobustConv", "nn.Conv2d"), 2
)
_STRIDE_ARGUMENT |= {"nn.MaxPool2d": 1, "SP": 1}
_FIXED_STRIDE = {"Focus": 2, "ReOrg": 2, "MP": 2, "DownC": 2, "Stem": 4, "GhostStem": 4}


def read(path: Path, document: dict[Any, Any]) -> AnchorSpec:
    anchors = known(document["anchors"], "anchors")
    if not isinstance(anchors, list):
        raise AnchorboxError(
            f"`anchors: {anchors}` is only a count; training chose the shapes. Copy them from the model, "
            "multiplied by each level's stride."
        )
    shapes = [as_pairs(level, f"Row {row} of anchors") for row, level in enumerate(anchors, 1)]
    if (strides := _traced_strides(document, len(shapes))) is None:
        strides = [(16 if len(shapes) == 2 else 8) * 2**level for level in range(len(shapes))]
        assume(path, f"has no layers that give its strides, so they are taken to be {', '.join(map(str, strides))}.")
    first, last = (sum(w * h for w, h in shapes[end]) / len(shapes[end]) for end in (0, -1))
    if (last - first) * (strides[-1] - strides[0]) < 0:  # The framework turns such a list round.
        shapes.reverse()
    stock = preset("yolov5")
    return stock.replace(name=path.name, layout=stock.layout.replace(strides=strides, shapes=shapes))


def _traced_strides(document: dict[Any, Any], levels: int) -> list[int] | None:
    """None where there are no layers, or where layers unknown here must have changed the stride."""
    layers, strides = [*(document.get("backbone") or ()), *(document.get("head") or ())], list[float]()
    for sources, _, module, arguments in layers:
        inputs = [strides[source] if strides else 1 for source in (sources if isinstance(sources, list) else [sources])]
        if "Detect" in module or "Segment" in module:
            if len(inputs) < levels or (len(inputs) > levels and "Aux" not in module):
                raise AnchorboxError(f"anchors has {levels} rows, but {module} takes {len(inputs)} levels.")
            found = inputs[:levels]
            plausible = len(set(found)) == levels and all(each >= 2 and math.log2(each).is_integer() for each in found)
            return list(map(int, found)) if plausible else None
        if module == "Concat" and len(set(inputs)) > 1:
            return None
        place = _STRIDE_ARGUMENT.get(module)
        factor = _FIXED_STRIDE.get(module, arguments[place] if place is not None and len(arguments) > place else 1)
        if module in ("nn.Upsample", "Expand", "Contract"):
            factor = arguments[0] if module == "Contract" else 1 / arguments[module == "nn.Upsample"]
        strides.append(inputs[0] * factor)
    return None
