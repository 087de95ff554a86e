"""Does anchor advice help training? Stock, fitted and automatic anchors, with everything else the same.

Finished runs are kept in runs/anchor-training.jsonl, so the comparison can be stopped and resumed. Name cases or
variants as arguments to run only those.
"""

import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import anchorbox as ab
from benchmarks.shared_data import unpacked

STOCK = "detectron2-retinanet"
SEEDS = (0, 1, 2)
VARIANTS = ("stock", "fit", "auto")
CASES = {"bccd-128": (128, 36), "raccoon-320": (320, 16), "bccd-320": (320, 14)}  # Input size and epochs.
RESULTS = Path("runs/anchor-training.jsonl")


def labels(case):
    """What to train on, and the test set."""
    if case.startswith("bccd"):
        folder = unpacked("images/bccd.tar.gz") / "BCCD"
        return folder, ab.load_dataset(folder, "test")
    folder = unpacked("images/raccoon.tar.gz") / "data"
    return folder / "train_labels.csv", ab.load_dataset(folder / "test_labels.csv")


def run(case, variant, seed, done):
    (size, epochs), (source, test) = CASES[case], labels(case)
    anchors = "auto" if variant == "auto" else STOCK
    if variant == "fit":
        fitted = ab.fit(ab.load_dataset(source, "train"), STOCK, size, seed=seed)
        if not fitted.changed:
            return done[case, "stock", seed] | {"variant": variant, "kept_stock": True}
        anchors = fitted.spec
    with tempfile.TemporaryDirectory() as out:
        result = ab.train(source, out, anchors=anchors, size=size, epochs=epochs, seed=seed)
        metrics = ab.evaluate(ab.Detector.load(out), test)
    validation = result.validation and round(result.validation.ap, 3)
    print(f"{case} {variant} seed {seed}: {result.seconds:.0f} s, validation AP {validation}", file=sys.stderr)
    figures = {"ap": metrics.ap, "ap50": metrics.ap50, "seconds": result.seconds}
    by_class = {name: each.ap for name, each in metrics.per_class.items()}
    return {"case": case, "variant": variant, "seed": seed, **figures, "per_class": by_class}


def main(*only):
    rows = map(json.loads, RESULTS.read_text().splitlines()) if RESULTS.exists() else ()
    done = {(row["case"], row["variant"], row["seed"]): row for row in rows}
    cases, variants = ([name for name in names if name in only] or list(names) for names in (CASES, VARIANTS))
    for case, seed, variant in itertools.product(cases, SEEDS, variants):
        if (case, variant, seed) not in done:
            done[case, variant, seed] = run(case, variant, seed, done)
            with RESULTS.open("a") as file:
                print(json.dumps(done[case, variant, seed]), file=file)

    print("| Case | Anchors | Test AP (lowest to highest) | AP50 | AP by class |\n| --- | --- | --: | --: | --- |")
    for case, variant in itertools.product(cases, variants):
        runs = [done[case, variant, seed] for seed in SEEDS]
        aps, ap50 = [row["ap"] for row in runs], statistics.mean(row["ap50"] for row in runs)
        classes = [f"{n} {statistics.mean(row['per_class'][n] for row in runs):.2f}" for n in runs[0]["per_class"]]
        name = variant + " (kept stock)" * all(row.get("kept_stock", False) for row in runs)
        spread = f"{statistics.mean(aps):.3f} ({min(aps):.3f} to {max(aps):.3f})"
        print(f"| {case} | {name} | {spread} | {ap50:.3f} | {', '.join(classes)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
