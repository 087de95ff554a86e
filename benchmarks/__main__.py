"""Time anchorbox beside its peers, and write the tables and the chart of the docs. Results must agree first.

python -m benchmarks [operations] [accelerate] [yolo] [reading] [commands] [fitting] [coverage] [gpu] [accuracy] [race]

With no names, all that this machine can run, but for the long `accuracy` and `race`. Those two, `reading`, `fitting`
and `coverage` need ANCHORBOX_TEST_DATA. Keep the machine otherwise idle.
"""

import contextlib
import io
import pkgutil
import re
import sys
from pathlib import Path

import torch

from benchmarks import shared_data

SUITES = {
    name: f"{name}:main" for name in ("operations", "accelerate", "yolo", "reading", "commands", "fitting", "gpu")
}
SUITES |= {"coverage": "fitting:coverage", "accuracy": "training:accuracy", "race": "training:race"}


class Echoed(io.StringIO):
    def write(self, text):
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def publish(suite, table):
    """Between the suite's two markers, in whichever page has them."""
    block = re.compile(rf"(<!-- {suite} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in (Path(__file__).parents[1] / "docs").glob("*.md"):
        if block.search(text := page.read_text()):
            page.write_text(block.sub(lambda match: f"{match[1]}\n{table}\n{match[2]}", text))


def main(*suites):
    if not set(suites) <= set(SUITES):
        raise SystemExit(__doc__)
    left_out = {"accuracy", "race"} | (set() if torch.cuda.is_available() else {"gpu"})
    left_out |= set() if shared_data.root() else {"reading", "fitting", "coverage"}
    for suite in suites or [name for name in SUITES if name not in left_out]:
        print(f"\n## {suite}\n")
        with contextlib.redirect_stdout(Echoed()) as printed:
            pkgutil.resolve_name(f"benchmarks.{SUITES[suite]}")()
        publish(suite, printed.getvalue())


if __name__ == "__main__":
    main(*sys.argv[1:])
