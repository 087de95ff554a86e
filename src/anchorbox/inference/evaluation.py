"""COCO metrics of a detector on a labelled set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL.Image import Image

from anchorbox.boxes.formats import convert
from anchorbox.data.dataset import NO_CLASS, Dataset
from anchorbox.data.images import read_images
from anchorbox.data.verify import with_images
from anchorbox.errors import AnchorboxError, require_modules
from anchorbox.inference.detector import Detector
from anchorbox.postprocessing.detections import Detections

_COCO_LIMIT = 100


@dataclass(frozen=True)
class ClassMetrics:
    objects: int
    ap: float | None
    ap50: float | None
    ap75: float | None
    ar: float | None
    precision: list[float] = field(repr=False)  # At IoU 0.5, for recalls of 0, 0.01 ... 1. Empty with no objects.


@dataclass(frozen=True)
class Metrics:
    """COCO's figures, from 0 to 1; None where there is no object to measure by.

    Attributes:
        max_detections: Detections scored for each image and class. COCO's 100, or more where an image holds more
            objects of one class than that, since those could otherwise never all be found.
    """

    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    ar: float
    ar_1: float
    ar_10: float
    ar_small: float | None
    ar_medium: float | None
    ar_large: float | None
    images: int
    objects: int
    max_detections: int
    per_class: dict[str, ClassMetrics]

    def curves(self) -> dict[str, list[float]]:
        return {name: each.precision for name, each in self.per_class.items() if each.precision}


def evaluate(detector: Detector, data: Dataset, on_image: Callable[[], object] = lambda: None) -> Metrics:
    """Run the detector on every image and score it. Classes are matched by name."""
    if any(image.path is None for image in data.images) or not len(data):
        data = with_images(data)
    present = {data.class_names[label] for label in np.unique(data.labels[~data.crowd])}
    if not present:
        raise AnchorboxError(f"{data.source} has no objects to measure a detector by.")
    if present.isdisjoint(detector.class_names):
        raise AnchorboxError(
            f"The detector knows {', '.join(detector.class_names)}, but {data.source} has {', '.join(sorted(present))}."
        )
    return score(data, detect_all(detector, data, range(len(data)), on_image), detector.class_names)


def detect_all(
    detector: Detector, data: Dataset, images: range, on_image: Callable[[], object] = lambda: None
) -> list[Detections]:
    """Down to the spec's own low threshold, and with room for the set's busiest image."""

    def photos() -> Iterator[Image]:
        for photo in read_images([data.images[image].path or data.source for image in images]):
            if isinstance(photo, AnchorboxError):
                raise photo
            yield photo
            on_image()

    defaults = detector.spec.postprocessing
    room = max(defaults.max_detections or 0, 3 * int(np.diff(data.starts).max()))
    top_k = max(defaults.top_k or 0, 10 * room)
    return detector.batch(photos(), defaults.score_threshold, max_detections=room, top_k=top_k)


def score(data: Dataset, found: Sequence[Detections], class_names: Sequence[str]) -> Metrics:
    """Score each image's detections, whose labels index `class_names`."""
    require_modules("Evaluation", "hotcoco")
    import hotcoco

    names = list(dict.fromkeys([*data.class_names, *class_names]))
    relabel = np.array([names.index(name) for name in class_names])
    # COCO ties each ignore region to a class, so one that holds for all is repeated for each.
    shared = np.flatnonzero(data.labels == NO_CLASS)
    boxes = np.concatenate([np.flatnonzero(data.labels != NO_CLASS), shared.repeat(len(names))])
    labels = np.concatenate([data.labels[data.labels != NO_CLASS], np.tile(np.arange(len(names)), len(shared))])
    truth = hotcoco.COCO.from_arrays(
        [{"id": index, "width": width, "height": height} for index, (width, height) in enumerate(data.sizes.tolist())],
        [{"id": index, "name": name} for index, name in enumerate(names)],
        data.image_index[boxes],
        labels,
        convert(data.xyxy[boxes].astype(np.float64), "xyxy", "xywh"),
        area=data.area[boxes],
        iscrowd=data.crowd[boxes],
    )
    rows = [
        np.column_stack(
            [np.full(len(each), image), convert(each.xyxy, "xyxy", "xywh"), each.scores, relabel[each.labels]]
        )
        for image, each in enumerate(found)
    ]
    objects = ~data.crowd
    busiest = int(np.unique(data.image_index[objects] * len(names) + data.labels[objects], return_counts=True)[1].max())
    limit = _COCO_LIMIT if busiest <= _COCO_LIMIT else 2 * busiest
    evaluation = hotcoco.COCOeval(truth, truth.load_res(np.concatenate(rows)), "bbox")
    evaluation.params.max_dets = [1, 10, limit]
    evaluation.evaluate()
    evaluation.accumulate()
    tables = evaluation.eval or {}
    precision = np.asarray(tables["precision"])[..., -1]  # IoU threshold, recall, class, size.
    counts = np.bincount(data.labels[objects], minlength=len(names)).tolist()
    recall = np.asarray(tables["recall"])  # IoU threshold, class, size, detections.
    return Metrics(
        ap=_mean(precision[..., 0]) or 0.0,
        ap50=_mean(precision[0, ..., 0]) or 0.0,
        ap75=_mean(precision[5, ..., 0]) or 0.0,
        ap_small=_mean(precision[..., 1]),
        ap_medium=_mean(precision[..., 2]),
        ap_large=_mean(precision[..., 3]),
        ar=_mean(recall[..., 0, 2]) or 0.0,
        ar_1=_mean(recall[..., 0, 0]) or 0.0,
        ar_10=_mean(recall[..., 0, 1]) or 0.0,
        ar_small=_mean(recall[..., 1, 2]),
        ar_medium=_mean(recall[..., 2, 2]),
        ar_large=_mean(recall[..., 3, 2]),
        images=len(data),
        objects=sum(counts),
        max_detections=limit,
        per_class={
            name: _of_class(counts[index], precision[:, :, index, 0], recall[:, index, 0, 2])
            for index, name in enumerate(names)
        },
    )


def _of_class(objects: int, precision: np.ndarray, recall: np.ndarray) -> ClassMetrics:
    curve = precision[0].tolist() if objects else []
    return ClassMetrics(objects, _mean(precision), _mean(precision[0]), _mean(precision[5]), _mean(recall), curve)


def _mean(table: np.ndarray) -> float | None:
    measured = table[table > -1]
    return float(measured.mean()) if measured.size else None
