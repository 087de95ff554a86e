"""Side-by-side time and peak memory."""

import ctypes
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

_BURST_SECONDS = 0.03
_ENOUGH_SECONDS = 3  # A call that has run this long in all is not timed again.


def milliseconds(*calls, rounds=5):
    """The median time of each call. They take turns, so a busy moment on the machine hits all of them."""
    samples = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            if sum(times) > 1000 * _ENOUGH_SECONDS:
                continue
            started, count = _now(), 0
            while time.perf_counter() - started < _BURST_SECONDS or not count:
                call()
                count += 1
            times.append(1000 * (_now() - started) / count)
    return [statistics.median(times) for times in samples]


def _now():
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def with_peak(call, device="cpu"):
    """The call's result, and the megabytes that it added at its peak. Needs Linux."""
    if device == "cuda":
        cuda = sys.modules["torch"].cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        return call(), (cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory would be used again without showing.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    return call(), max(_status("VmHWM") - before, 0)


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def header(*columns, left=1):
    print(f"| {' | '.join(columns)} |\n|{' --- |' * left}{' --: |' * (len(columns) - left)}")


def row(*cells):
    print(f"| {' | '.join(cell if isinstance(cell, str) else figure(cell) for cell in cells)} |", flush=True)


def figure(value):
    return (
        "" if value is None else f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}" if value < 1 else f"{value:.1f}"
    )


def in_new_process(code, repeats=5):
    """The median seconds and peak megabytes of running Python code from a cold start. A first run fills the caches."""
    peak = "import re; print(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])"
    runs = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        output = subprocess.run([sys.executable, "-c", f"{code}\n{peak}"], capture_output=True, check=True).stdout
        runs.append((time.perf_counter() - started, int(output.split()[-1]) * 1024 / 1e6))
    return [statistics.median(column) for column in zip(*runs[1:], strict=True)]
