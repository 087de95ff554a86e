"""`anchorbox audit` and `anchorbox fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from anchorbox.cli.options import Data, Images, Json, Strict, To, parse_size

if TYPE_CHECKING:
    from anchorbox.data.dataset import Dataset
    from anchorbox.tuning.audit import Audit
    from anchorbox.tuning.fit import Fit

Anchors = Annotated[str, Parameter(help="A preset's name, an anchor file, or a framework's config.")]
Size = Annotated[str, Parameter(help="The input's size: 640, or 1344x800 with the width first.")]
Split = Annotated[str | None, Parameter(help="Only this split. By default every image.")]
Report = Annotated[Path | None, Parameter(help="Also write one self-contained HTML page.")]


def audit(
    data: Data,
    /,
    *,
    anchors: Anchors = "torchvision-retinanet",
    size: Size = "640",
    split: Split = None,
    images: Images = None,
    report: Report = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Find the objects that the anchors would never teach, and why."""
    from anchorbox.cli.output import say_json
    from anchorbox.cli.printers import print_audit
    from anchorbox.files import require_distinct
    from anchorbox.tuning.audit import audit

    require_distinct([data, anchors], [report])
    labels = _load(data, split, images, strict)
    result = audit(labels, anchors, parse_size(size))
    if json:
        say_json(result.to_dict() | {"problems": list(map(str, labels.problems))})
    else:
        print_audit(result)
    _write(result, report, labels)


def fit(
    data: Data,
    /,
    *,
    anchors: Anchors = "torchvision-retinanet",
    size: Size = "640",
    split: Split = None,
    images: Images = None,
    per_cell: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    to: To = None,
    report: Report = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Fit anchors to a set's objects, on the real grid.

    Args:
        per_cell: Anchors a cell. By default as many as before.
        seed: The same seed gives the same anchors.
        out: Save the result, which works wherever a SPEC does.
    """
    from anchorbox.anchors.conversion import to_framework
    from anchorbox.cli.output import note, progress, say, say_json
    from anchorbox.cli.printers import print_conversion, print_fit
    from anchorbox.errors import AnchorboxError
    from anchorbox.files import require_distinct
    from anchorbox.tuning.fit import fit

    if out and out.suffix.lower() != ".json":
        raise AnchorboxError(f"--out {out} must end in .json. For a framework's own config, use --to.")
    require_distinct([data], [out, report])
    labels, (width, height) = _load(data, split, images, strict), parse_size(size)
    with progress("Searching") as update:
        result = fit(labels, anchors, (width, height), per_cell=per_cell, seed=seed, on_progress=update)
    if out:
        result.spec.save(out)
    conversion = to_framework(result.spec.grid(width=width, height=height), to) if to else None
    if json:
        pasted = {"config": conversion.text, "config_changes": conversion.changes} if conversion else {}
        say_json(result.to_dict() | pasted | {"problems": list(map(str, labels.problems))})
    else:
        print_fit(result)
        if conversion:
            say("", f"For {to}:")
            print_conversion(conversion, str(to))
    if out:
        note(f"Saved {out}")
    _write(result, report, labels)


def _load(data: Path, split: str | None, images: Path | None, strict: bool) -> Dataset:
    from anchorbox.cli.output import note
    from anchorbox.data.load import load_dataset
    from anchorbox.data.problems import review

    labels = load_dataset(data, split, images=images)
    note(*review(labels.problems, strict=strict))
    return labels


def _write(result: Audit | Fit, path: Path | None, labels: Dataset) -> None:
    if path:
        from anchorbox.cli.output import note
        from anchorbox.report.page import write_report

        write_report(result, path, labels.problems)
        note(f"Wrote {path}")
