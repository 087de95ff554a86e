"""Printing. Results go to standard output and everything else to standard error. Users' text is never markup."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from rich.cells import cell_len

_LOG_STEPS = 10


def printable(text: str) -> str:
    """Control characters in a class or file name must not reach the terminal as commands."""
    return "".join(each if each.isprintable() or each in "\n\u3000" else repr(each)[1:-1] for each in text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def note(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def say_json(document: Any) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=2))  # Escaped to ASCII, so any terminal or pipe takes it.


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> None:
    """Columns are aligned right, but for those in `left`. Nothing is cut to fit."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row, strict=True)]
        padded = (
            cell + gap if place in left else gap + cell for place, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        )
        print("  ".join(padded).rstrip())


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Gives update(share done, detail): a bar on a terminal, and a line every tenth in a log."""
    if not sys.stderr.isatty():
        shown = [0]

        def log(share: float, detail: str = "") -> None:
            if detail and int(share * _LOG_STEPS) > shown[0]:
                shown[0] = int(share * _LOG_STEPS)
                note(f"{title} {share:4.0%}  {detail}")

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[detail]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1, detail="")
        yield lambda share, detail="": bar.update(task, completed=share, detail=detail)
