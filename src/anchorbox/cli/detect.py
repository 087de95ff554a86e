"""`anchorbox eval`, `detect` and `export`: what is done with a trained detector."""

import itertools
from pathlib import Path
from typing import Any

from anchorbox.cli.options import Data, Device, Images, Json, Run, Strict
from anchorbox.errors import AnchorboxError


def eval_(
    run: Run,
    data: Data,
    /,
    *,
    split: str | None = None,
    images: Images = None,
    plot: Path | None = None,
    strict: Strict = False,
    device: Device = None,
    json: Json = False,
) -> None:
    """Score a trained detector with COCO's metrics.

    Args:
        split: By default val, or else test, or else every image.
        plot: Draw each class's precision against recall to this file.
    """
    from anchorbox.cli.output import note, progress, say_json
    from anchorbox.cli.printers import print_metrics
    from anchorbox.data.load import load_dataset, load_held_out
    from anchorbox.data.problems import review
    from anchorbox.data.verify import with_images
    from anchorbox.files import require_distinct
    from anchorbox.inference.detector import Detector
    from anchorbox.inference.evaluation import evaluate

    if split is None:
        split, labels = load_held_out(data, ("val", "test"), images=images)
    else:
        labels = load_dataset(data, split, images=images)
    detector, labels, done = Detector.load(run, device=device), with_images(labels), itertools.count(1)
    note(*review(labels.problems, strict=strict))
    with progress("Evaluating") as update:
        metrics = evaluate(detector, labels, lambda: update(next(done) / len(labels)))
    if json:
        say_json(vars(metrics) | {"split": split})
    else:
        print_metrics(metrics, split)
    if plot:
        from anchorbox.report.curves import plot_precision_recall
        from anchorbox.report.style import save_figure

        require_distinct([image.path for image in labels.images], [plot])
        save_figure(plot_precision_recall(metrics.curves()), plot)
        note(f"Drew {plot}")


def detect(
    run: Run,
    images: list[Path],
    /,
    *,
    draw: Path | None = None,
    score_threshold: float = 0.25,
    batch_size: int = 8,
    device: Device = None,
    json: Json = False,
) -> int:
    """Find objects in photos. Boxes are x1, y1, x2, y2 in each photo's own pixels.

    Args:
        images: Files or folders. An unreadable one is reported, and does not stop the rest.
        draw: Save each photo with its boxes in this folder.
        score_threshold: Show detections with a probability above this.
        batch_size: Photos that go through the network at a time.
    """
    from anchorbox.cli.output import note, say, say_json, say_table
    from anchorbox.inference.detector import Detector
    from anchorbox.inference.photos import detect_photos, drawing_paths, list_photos

    photos = list_photos(images, draw)
    drawings = drawing_paths(photos, draw) if draw else None
    detector = Detector.load(run, device=device)
    results: list[dict[str, Any]] = []
    outcomes = detect_photos(detector, photos, score_threshold, batch_size)
    for index, (path, outcome) in enumerate(zip(photos, outcomes, strict=True)):
        if isinstance(outcome, AnchorboxError):
            note(f"Error: {outcome}")
            results.append({"image": str(path), "error": str(outcome)})
            continue
        photo, found = outcome
        rows = [
            {
                "class": detector.class_names[label],
                "label": label,
                "score": round(score, 4),
                "xyxy": [round(v, 2) for v in box],
            }
            for label, score, box in zip(found.labels.tolist(), found.scores.tolist(), found.xyxy.tolist(), strict=True)
        ]
        results.append({"image": str(path), "width": photo.width, "height": photo.height, "detections": rows})
        if not json:
            say(f"{path}: {len(rows)} object{'s' * (len(rows) != 1)}")
            table: Any = [[row["class"], f"{row['score']:.2f}", *(f"{v:.1f}" for v in row["xyxy"])] for row in rows]
            if table:
                say_table(["Class", "Probability", "x1", "y1", "x2", "y2"], table)
        if drawings:
            from anchorbox.report.drawing import draw_detections, save_image

            save_image(draw_detections(photo, found, detector.class_names), drawings[index])
            note(f"Drew {drawings[index]}")
    if json:
        say_json(results)
    return int(any("error" in result for result in results))


def export(run: Run, /, *, out: Path) -> None:
    """Write a trained detector as one ONNX file, which eval and detect run without PyTorch.

    Args:
        out: The file to write, ending in .onnx.
    """
    from anchorbox.cli.output import say
    from anchorbox.inference.export import export

    say(f"Saved {out} ({export(run, out).stat().st_size / 1e6:.1f} MB).")
