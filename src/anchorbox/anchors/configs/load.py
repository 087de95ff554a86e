"""`load_anchors`: a spec from a preset's name, a file or a live model."""

import os
from pathlib import Path
from typing import Any

from anchorbox.anchors.configs import darknet, detectron2, mmdet, torchvision_model, yolov5
from anchorbox.anchors.configs.documents import read_yaml
from anchorbox.anchors.presets import preset, preset_names
from anchorbox.anchors.spec import AnchorSpec
from anchorbox.errors import AnchorboxError, choices_hint
from anchorbox.files import read_text

_KINDS = "anchor files (.json), YOLOv5, YOLOv7 and Detectron2 YAML, Darknet .cfg and MMDetection .py"
_MAX_BYTES = 16 << 20


def load_anchors(source: Any) -> AnchorSpec:
    """Get a spec from wherever the anchors are written down. Files are parsed, never executed.

    Args:
        source: A preset's name; a file saved by `AnchorSpec.save`; a YOLOv5, YOLOv7 or Detectron2 YAML, Darknet
            cfg or MMDetection config; or a torchvision detection model.
    """
    if isinstance(source, AnchorSpec):
        return source
    if not isinstance(source, str | os.PathLike):
        return torchvision_model.read(source)
    if isinstance(source, str) and source.lower() in preset_names():
        return preset(source)
    path = Path(source)
    if not path.is_file():
        raise AnchorboxError(f"{str(source)!r} is neither a file nor a preset. {choices_hint(source, preset_names())}")
    reader = {".json": _saved, ".yaml": _yaml, ".yml": _yaml, ".cfg": darknet.read, ".py": mmdet.read}.get(
        path.suffix.lower()
    )
    if reader is None or path.stat().st_size > _MAX_BYTES:
        raise AnchorboxError(f"{path} is not a file of anchors. anchorbox reads {_KINDS}, up to 16 MB.")
    try:
        return reader(path)
    except AnchorboxError as error:
        raise error if str(path) in str(error) else AnchorboxError(f"{path}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        # A config can hold any value under any key. This is one of the wrong kind that no reader has words for.
        raise AnchorboxError(f"{path} is not laid out as its framework expects: {error!r}") from error


def _saved(path: Path) -> AnchorSpec:
    return AnchorSpec.from_json(read_text(path), str(path))


def _yaml(path: Path) -> AnchorSpec:
    document = read_yaml(path)
    if "anchors" in document:
        return yolov5.read(path, document)
    if document.keys() & {"MODEL", "_BASE_"}:
        return detectron2.read(path)
    raise AnchorboxError(f"{path} has neither YOLO's `anchors` nor Detectron2's `MODEL`.")
