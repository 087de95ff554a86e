"""`fit` and `audit` on real labelled sets: coverage, and speed beside the k-means and mutation method."""

import functools
import statistics
import time

import numpy as np
import torch
from scipy.cluster.vq import kmeans

import anchorbox as ab
from benchmarks.shared_data import unpacked

SETS = {
    "COCO sample": ("coco", "merged.json"),
    "VOC 2007 test": ("voc2007", "pascal_test2007.json"),
    "WIDER FACE train": ("widerface", "WIDER_train_annotations"),
    "VisDrone sample": ("visdrone50", ""),
    "SROIE text lines": ("sroie", ""),
}


def path_of(name):
    archive, inside = SETS[name]
    return unpacked(f"labels/{archive}.tar.xz") / inside


def kmeans_and_mutation(data, rng):
    """YOLOv5's autoanchor method, from its description: k-means on sizes, then 1,000 random changes, keeping gains."""
    sides = (data.xyxy[:, 2:] - data.xyxy[:, :2]) * (640 / data.sizes.max(axis=1))[data.image_index, None]
    sides = sides[(sides >= 2).any(axis=1)].astype(np.float32)
    tensor = torch.tensor(sides)

    def fitness(shapes):
        ratios = tensor[:, None] / torch.tensor(shapes, dtype=torch.float32)
        best = torch.minimum(ratios, 1 / ratios).amin(2).amax(1)
        return (best * (best > 0.25)).mean()

    shapes = kmeans(sides / sides.std(axis=0), 9, iter=30, rng=rng)[0] * sides.std(axis=0)
    score = fitness(shapes)
    for _ in range(1000):
        change = 1 + (rng.random(shapes.shape) < 0.9) * rng.random() * rng.normal(0, 0.1, shapes.shape)
        if (trial_score := fitness(trial := (shapes * change).clip(2))) > score:
            shapes, score = trial, trial_score
    stock = ab.preset("yolov5")
    return stock.replace(layout=stock.layout.replace(shapes=shapes[shapes.prod(axis=1).argsort()].reshape(3, 3, 2)))


def timed(call, *arguments):
    started = time.perf_counter()
    return call(*arguments), time.perf_counter() - started


def uncovered(data, spec):
    result = ab.audit(data, spec)
    return result.uncovered / result.objects


@functools.cache
def loaded(name):
    return ab.load_dataset(path_of(name))


def coverage():
    print("| Set | Uncovered, stock | Uncovered, fitted (median of 3 seeds) |\n| --- | --: | --: |")
    for name in SETS:
        data = loaded(name)
        fitted = [uncovered(data, ab.fit(data, "detectron2-retinanet", seed=seed).spec) for seed in range(3)]
        stock = uncovered(data, "detectron2-retinanet")
        print(f"| {name} | {stock:.1%} | {statistics.median(fitted):.1%} |", flush=True)


def main():
    sets = {name: loaded(name) for name in ("COCO sample", "VOC 2007 test", "WIDER FACE train")}
    print("| Set | Method | Seconds | Uncovered | Mean best IoU |\n| --- | --- | --: | --: | --: |")
    ab.fit(sets["COCO sample"], "yolov5")
    for name in ("VOC 2007 test", "WIDER FACE train"):
        ours, theirs = (
            timed(lambda data: ab.fit(data, "yolov5").spec, sets[name]),
            timed(kmeans_and_mutation, sets[name], np.random.default_rng(0)),
        )
        for method, (spec, seconds) in {"k-means and mutation": theirs, "`ab.fit`": ours}.items():
            result = ab.audit(sets[name], spec)
            print(
                f"| {name} | {method} | {seconds:.2f} | {result.uncovered:,} | {result.mean_best_iou:.3f} |", flush=True
            )
