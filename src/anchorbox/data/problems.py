"""What was amiss in a set, and how commands show it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from anchorbox.errors import AnchorboxError

_SHOWN = 5


class Problem(NamedTuple):
    """Something amiss in the labels, and what was done. `row` counts from 1: a line, object or annotation."""

    file: Path
    row: int | None
    action: Literal["dropped", "repaired", "kept"]
    cause: str

    def __str__(self) -> str:
        return f"{self.file}{'' if self.row is None else f', row {self.row}'}: {self.cause} ({self.action})"


def review(problems: Sequence[Problem], *, strict: bool) -> list[str]:
    """Lines to show: a count, then the first few problems. With `strict`, an error that lists them all."""
    if not problems:
        return []
    counts = ", ".join(f"{count:,} {action}" for action, count in Counter(each.action for each in problems).items())
    shown = problems if strict else problems[:_SHOWN]
    lines = [f"Label problems: {counts}.", *(f"  {problem}" for problem in shown)]
    if strict:
        raise AnchorboxError("\n".join([*lines, "Mend these, or leave out --strict."]))
    if len(shown) < len(problems):
        lines.append(f"  ... and {len(problems) - len(shown):,} more. --strict lists them all.")
    return lines
