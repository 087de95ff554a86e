"""Results as text."""

from typing import TYPE_CHECKING

from anchorbox.cli.output import note, say, say_table

if TYPE_CHECKING:
    from anchorbox.anchors.conversion import Conversion
    from anchorbox.anchors.grid import AnchorGrid
    from anchorbox.inference.evaluation import Metrics
    from anchorbox.tuning.audit import Audit, Tally
    from anchorbox.tuning.fit import Fit

_MOST_CLASSES = 20


def _pair(values: tuple[float, ...] | list[float], between: str) -> str:
    return between.join(f"{round(value, 2):g}" for value in values)


def print_grid(grid: AnchorGrid) -> None:
    say(f"{grid.spec.name} at {grid.width}x{grid.height}: {len(grid):,} anchors", "")
    say_table(
        ["Level", "Cells", "Stride", "First centre", "Anchors", "Shapes (width x height)"],
        (
            [
                str(index),
                f"{level.columns}x{level.rows}",
                _pair(list(dict.fromkeys(level.stride)), ", "),
                _pair(level.origin, ", "),
                f"{len(level):,}",
                " ".join(_pair([round(side, 1) for side in shape], "x") for shape in level.shapes),
            ]
            for index, level in enumerate(grid.levels)
        ),
        left=(5,),
    )


def print_conversion(conversion: Conversion, framework: str) -> None:
    say(conversion.text)
    if conversion.changes:
        note(f"Note: {framework} cannot lay these anchors exactly: {'; '.join(conversion.changes)}.")


def print_metrics(metrics: Metrics, split: str | None) -> None:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    where = f"the {split} split" if split else "every image (the set has no held-out split)"
    say(
        f"AP {metrics.ap:.3f}  AP50 {metrics.ap50:.3f}  AP75 {metrics.ap75:.3f}  on {where}: "
        f"{metrics.images:,} images, {metrics.objects:,} objects",
        f"AP by size: small {figure(metrics.ap_small)}, medium {figure(metrics.ap_medium)}, "
        f"large {figure(metrics.ap_large)}",
        f"AR by size: small {figure(metrics.ar_small)}, medium {figure(metrics.ar_medium)}, "
        f"large {figure(metrics.ar_large)}",
        f"AR with 1, 10 and {metrics.max_detections:,} detections: "
        f"{metrics.ar_1:.3f}, {metrics.ar_10:.3f}, {metrics.ar:.3f}",
        "",
    )
    rows = (
        [name, f"{each.objects:,}", *map(figure, (each.ap, each.ap50, each.ap75, each.ar))]
        for name, each in metrics.per_class.items()
    )
    say_table(["Class", "Objects", "AP", "AP50", "AP75", "AR"], rows)


def _print_tallies(heading: str, tallies: dict[str, Tally]) -> None:
    def row(name: str, tally: Tally) -> list[str]:
        counts = (tally.covered, tally.too_small, tally.rescued, tally.taken, tally.unmatched, *tally.causes.values())
        shares = [f"{tally.share(count):.1%}" if count else "-" for count in counts]
        return [name, f"{tally.objects:,}", *shares, f"{tally.mean_best_iou:.2f}", f"{tally.positives_per_object:.1f}"]

    header = [
        "Objects",
        "Covered",
        "Too small",
        "Rescued",
        "Taken",
        "No anchor",
        "Size",
        "Shape",
        "Stride",
        "IoU",
        "Positives",
    ]
    say("")
    say_table([heading, *header], (row(*item) for item in tallies.items()))


def _print_levels(audit: Audit) -> None:
    say("")
    say_table(
        ["Stride", "Positives", "Shape: positives"],
        (
            [
                f"{use.stride:g}",
                f"{use.positives:,}",
                "  ".join(
                    f"{w:.0f}x{h:.0f}: {n:,}" for (w, h), n in zip(use.shapes, use.positives_by_shape, strict=True)
                ),
            ]
            for use in audit.levels
        ),
        left=(2,),
    )
    if audit.unused_shapes:
        say(f"{len(audit.unused_shapes)} of {len(audit.outcome.usage)} shapes are never used.")


def print_audit(audit: Audit) -> None:
    say(audit.verdict, audit.advice)
    if not audit.objects:
        return
    _print_tallies("Size", {"all": audit.total} | audit.by_size)
    worst_first = sorted(audit.by_class.items(), key=lambda item: item[1].share(item[1].covered - item[1].too_small))
    _print_tallies("Class", dict(worst_first[:_MOST_CLASSES]))
    if len(worst_first) > _MOST_CLASSES:
        say(f"These are the worst {_MOST_CLASSES} of {len(worst_first)} classes; --json and --report have them all.")
    say(
        "",
        "Too small: covered, but spans too few cells to be learned. Taken: a neighbour took its anchor.",
        "Size, Shape, Stride: why no anchor passes the rule. IoU: mean best. Positives: mean for an object.",
    )
    _print_levels(audit)
    if audit.worst:
        say("")
        say_table(
            ["Worst objects", "Class", "In the input", "IoU", "Why"],
            ([m.image, m.class_name, _pair(m.size, "x"), f"{m.best_iou:.2f}", m.reason] for m in audit.worst[:6]),
            left=(0, 1, 4),
        )


def print_fit(fit: Fit) -> None:
    say(fit.verdict, *filter(None, [fit.advice]), *fit.notes)
    if fit.fitted_on is None:
        return
    _print_tallies("", {"before": fit.before.total, "fitted": fit.after.total})
    for title, audit in (("Before", fit.before), ("Fitted", fit.after))[: 1 + fit.changed]:
        say("", f"{title}, by level:")
        _print_levels(audit)
    if fit.curve:
        say("")
        covered = [f"{1 - trial.uncovered:.1%}" for trial in fit.curve.values()]
        say_table(["Anchors a cell", *map(str, fit.curve)], [["Covered, if fitted", *covered]])
