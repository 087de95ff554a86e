"""Detections: the result for one image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from anchorbox.arrays import Array, like, to_numpy
from anchorbox.errors import AnchorboxError

if TYPE_CHECKING:
    from anchorbox.boxes.letterbox import Letterbox


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Boxes with their class and probability, best first. Index it like an array to filter it.

    Attributes:
        xyxy: (N, 4) corners, in pixels.
        scores: (N,) probabilities.
        labels: (N,) classes from 0, not counting a background column.
        anchor_index: (N,) the anchor that gave each box.
        landmarks: (N, K, 2) x, y points, if the model has them.
    """

    xyxy: Array
    scores: Array
    labels: Array
    anchor_index: Array
    landmarks: Array = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Self:
        rows = [index] if isinstance(index, int | np.integer) else index
        return self._map(lambda column: column[rows])

    def _map(self, change: Callable[[Array], Array]) -> Self:
        landmarks = None if self.landmarks is None else change(self.landmarks)
        return type(self)(
            change(self.xyxy), change(self.scores), change(self.labels), change(self.anchor_index), landmarks
        )

    def like(self, template: Array) -> Self:
        """As the same kind of array as `template`, on its device."""
        return self._map(lambda column: like(column, template))

    def numpy(self) -> Self:
        return self._map(to_numpy)

    def unletterbox(self, letterbox: Letterbox) -> Self:
        """From a letterboxed input's pixels to the original image's, clipped to that image."""
        landmarks = None if self.landmarks is None else letterbox.invert_points(self.landmarks)
        return replace(self, xyxy=letterbox.invert(self.xyxy, clip=True), landmarks=landmarks)

    def to_coco(self, image_id: int | str, category_ids: Sequence[int] | None = None) -> list[dict[str, Any]]:
        """Rows of a COCO results file. `category_ids[label]` is each class's id; without it, the label is."""
        host = self.numpy()
        categories = _per_label(host.labels, category_ids, "category_ids")
        image_id = image_id if isinstance(image_id, str) else int(image_id)
        return [
            {"image_id": image_id, "category_id": int(category), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for (x1, y1, x2, y2), score, category in zip(
                host.xyxy.tolist(), host.scores.tolist(), categories, strict=True
            )
        ]

    def to_supervision(self, class_names: Sequence[str] | None = None) -> Any:
        """As a `supervision.Detections`, with the anchor index, class names and landmarks in its `data`."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise AnchorboxError("to_supervision needs supervision. Run: pip install supervision") from error
        host = self.numpy()
        data: dict[str, Any] = {"anchor_index": host.anchor_index}
        if class_names is not None:
            data["class_name"] = np.array(_per_label(host.labels, class_names, "class_names"), dtype=str)
        if host.landmarks is not None:
            data["landmarks"] = host.landmarks
        return supervision.Detections(xyxy=host.xyxy, confidence=host.scores, class_id=host.labels, data=data)


def _per_label(labels: Array, table: Sequence[Any] | None, name: str) -> list[Any]:
    if table is None:
        return labels.tolist()
    if len(labels) and labels.max() >= len(table):
        raise AnchorboxError(f"{name} has {len(table)} entries, but there is a label {labels.max()}. Give one a class.")
    return [table[label] for label in labels.tolist()]
