"""The accuracy of default training, and a race against torchvision's detectors. Together they take 70 minutes.

Each finished run is kept in runs/training, so a suite can be stopped and started again. Delete that to measure anew.
"""

import json
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import anchorbox as ab
from benchmarks.shared_data import unpacked
from benchmarks.stock_detectors import SHARED, train_for
from benchmarks.timing import header, row

RUNS = Path(__file__).parents[1] / "runs" / "training"
RATES = (1e-4, 3e-4, 1e-3)
RACERS = {"retinanet": 10, "faster-rcnn": 8}  # Our epochs, to end within 5 minutes.


def remembered(name, measure):
    if not (file := RUNS / f"{name}.json").exists():
        RUNS.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def bccd():
    return unpacked("images/bccd.tar.gz") / "BCCD"


def ours(name, source, test=None, **options):
    """The figures are those of `test`, or else of the validation split."""

    def measure():
        run = ab.train(source, RUNS / name, overwrite=True, **options)
        metrics = ab.evaluate(ab.Detector.load(run.folder), test()) if test else run.validation
        return {"ap": metrics.ap, "ap50": metrics.ap50, "epochs": run.epochs, "seconds": run.seconds}

    return remembered(name, measure)


def on_bccd(family):
    return ours(f"bccd-{family}", bccd(), lambda: ab.load_dataset(bccd(), "test"), model=family)


def show(*names, result):
    row(
        *names,
        f"{result['epochs']:.0f}",
        f"{result['seconds'] / 60:.1f}",
        *(f"{result[key]:.3f}" for key in ("ap", "ap50")),
    )


def accuracy():
    header("Set", "Model", "Epochs", "Minutes", "Test AP", "AP50", left=2)
    for family in ("retinanet", "yolo", "faster-rcnn"):
        show("BCCD", f"`{family}`", result=on_bccd(family))
    labels = unpacked("images/raccoon.tar.gz") / "data"
    result = ours("raccoons", labels / "train_labels.csv", lambda: ab.load_dataset(labels / "test_labels.csv"))
    show("Raccoons", "the default", result=result)


def trial(family, rate):
    """200 seconds of one core, so that two can run at a time."""
    torch.set_num_threads(1)
    return remembered(f"trial-{family}-{rate}", lambda: train_for(bccd(), family, rate, 200, time.process_time))["ap"]


def race():
    header("Model", "Trained by", "Epochs", "Minutes", "Validation AP", "AP50", left=2)
    for family, epochs in RACERS.items():
        with ProcessPoolExecutor(2) as pool:
            _, rate = max(zip(pool.map(trial, [family] * len(RATES), RATES), RATES, strict=True))
        theirs = remembered(f"stock-{family}", lambda: train_for(bccd(), family, rate, 600))  # noqa: B023
        show(f"`{family}`", f"torchvision, at a rate of {rate}", result=theirs)
        show("", "anchorbox", result=ours(f"short-{family}", bccd(), model=family, epochs=epochs, **SHARED))
