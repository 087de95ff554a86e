"""Time anchorbox beside its peers, and print Markdown tables. Results are checked to agree before they are timed.

python -m benchmarks [core] [yolo] [startup] [fitting]

With no names, all of them run. `fitting` needs ANCHORBOX_TEST_DATA. Keep the machine otherwise idle.
"""

import importlib
import sys

SUITES = ("core", "yolo", "startup", "fitting")

if not set(sys.argv[1:]) <= set(SUITES):
    raise SystemExit(__doc__)
for suite in sys.argv[1:] or SUITES:
    print(f"\n## {suite}\n")
    importlib.import_module(f"benchmarks.{suite}").main()
