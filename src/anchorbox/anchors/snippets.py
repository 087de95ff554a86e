"""A layout as the text that its framework's users paste."""

from typing import Any

from anchorbox.anchors.grid import AnchorGrid

KERAS_FIRST_SIZE = 32  # keras-retinanet reads sizes as integers, so fractions go into its scales.


def snippet(framework: str, layout: Any, grid: AnchorGrid) -> str:
    """`layout` is of the class that `conversion` makes for this framework."""
    strides = [stride if isinstance(stride, float) else stride[0] for stride in layout.strides]
    first, last = (int(stride).bit_length() - 1 for stride in (strides[0], strides[-1]))
    match framework:
        case "torchvision":
            sizes, ratios = (each * (len(strides) // len(each)) for each in (layout.sizes, layout.aspect_ratios))
            lines = [
                f"# For feature maps at strides {_numbers(strides)}.",
                "anchor_generator = AnchorGenerator(",
                f"    sizes={_tuples(sizes)},",
                f"    aspect_ratios={_tuples(ratios)},",
                ")",
            ]
        case "detectron2":
            dense = grid.spec.loss.sampling is None
            features = ", ".join(f'"p{int(stride).bit_length() - 1}"' for stride in strides)
            lines = [
                "MODEL:",
                *['  META_ARCHITECTURE: "RetinaNet"'] * dense,
                "  ANCHOR_GENERATOR:",
                f"    SIZES: {_lists(layout.sizes)}",
                f"    ASPECT_RATIOS: {_lists(layout.aspect_ratios)}",
                f"    OFFSET: {float(layout.offset)}",
                "  RETINANET:" if dense else "  RPN:",
                f"    IN_FEATURES: [{features}]",
            ]
        case "mmdetection":
            keys = [key for key in ("strides", "scales", "ratios", "base_sizes", "centers") if getattr(layout, key)]
            lines = [
                "anchor_generator = dict(",
                '    type="AnchorGenerator",',
                *(f"    {key}={_lists(getattr(layout, key))}," for key in keys),
                ")",
            ]
        case "yolov5":
            rows = zip(layout.shapes, strides, strict=True)
            lines = ["anchors:", *(f"  - [{_pairs(shapes)}]  # stride {stride:g}" for shapes, stride in rows)]
        case "darknet":
            lines = _darknet(layout.shapes, strides)
        case "keras-retinanet":
            whole = [round(sizes[0] / layout.sizes[0][0] * KERAS_FIRST_SIZE) for sizes in layout.sizes]
            lines = [
                "[anchor_parameters]",
                f"sizes = {_numbers(whole, ' ')}",
                f"strides = {_numbers(strides, ' ')}",
                f"ratios = {_numbers(layout.aspect_ratios[0], ' ')}",
                f"scales = {_numbers([size / KERAS_FIRST_SIZE for size in layout.sizes[0]], ' ')}",
            ]
        case "efficientdet":
            scale = _lists(layout.anchor_scale[0] if len(layout.anchor_scale) == 1 else layout.anchor_scale)
            lines = [
                f"min_level: {first}",
                f"max_level: {last}",
                f"anchor_scale: {scale}",
                f"num_scales: {layout.num_scales}",
                f"aspect_ratios: {_lists(layout.aspect_ratios)}",
            ]
        case _ if len(strides) == 1:
            fields = {"scales": layout.scales, "aspect_ratios": layout.aspect_ratios, "height": 256, "width": 256}
            fields |= {"height_stride": strides[0], "width_stride": strides[0]}
            lines = _proto("grid", fields | {"height_offset": layout.origin[1], "width_offset": layout.origin[0]})
        case _:
            fields = {"min_level": first, "max_level": last, "anchor_scale": layout.anchor_scale}
            lines = _proto(
                "multiscale",
                fields | {"aspect_ratios": layout.aspect_ratios, "scales_per_octave": layout.scales_per_octave},
            )
    return "\n".join(lines)


def _darknet(shapes: Any, strides: list[float]) -> list[str]:
    listed = [
        (level, shape) for level in sorted(range(len(strides)), key=strides.__getitem__) for shape in shapes[level]
    ]
    lines = []
    for level, stride in enumerate(strides):
        mask = [index for index, (owner, _) in enumerate(listed) if owner == level]
        lines += [
            f"# Stride {stride:g}. The layer before it needs filters = {len(mask)} x (classes + 5).",
            "[yolo]",
            f"mask = {_numbers(mask, ',')}",
            f"anchors = {_pairs([shape for _, shape in listed])}",
            f"num = {len(listed)}",
        ]
    return lines


def _proto(kind: str, fields: dict[str, Any]) -> list[str]:
    return [f"{kind}_anchor_generator {{", *(f"  {key}: {_lists(value)}" for key, value in fields.items()), "}"]


def _numbers(values: Any, separator: str = ", ") -> str:
    return separator.join(f"{value:.7g}" for value in values)


def _pairs(shapes: Any) -> str:
    return ",  ".join(_numbers(shape, ",") for shape in shapes)


def _lists(values: Any) -> str:
    return f"[{', '.join(map(_lists, values))}]" if isinstance(values, tuple) else f"{values:.7g}"


def _tuples(values: Any) -> str:
    return (
        f"({', '.join(map(_tuples, values))}{',' * (len(values) == 1)})"
        if isinstance(values, tuple)
        else f"{values:.7g}"
    )
