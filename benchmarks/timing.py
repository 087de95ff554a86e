"""Side-by-side timing, and the inputs that the benchmarks share."""

import statistics
import subprocess
import sys
import time

import numpy as np

WIDTH, HEIGHT = 1344, 800
_BURST_SECONDS = 0.03


def milliseconds(*calls, rounds=5):
    """The median time of each call. They take turns, so a busy moment on the machine hits all of them."""
    samples = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            started, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < _BURST_SECONDS or not count:
                call()
                count += 1
            times.append(1000 * elapsed / count)
    return [statistics.median(times) for times in samples]


def header(peer):
    print(f"| Operation | {peer} (ms) | anchorbox, NumPy (ms) | anchorbox, torch (ms) | Faster by |")
    print("| --- | --: | --: | --: | --: |")


def compare(name, peer, with_numpy, with_torch, rounds=5):
    """One table row. The ratio is for the slower of our two interfaces; either may be None."""
    theirs, *ours = milliseconds(peer, *filter(None, (with_numpy, with_torch)), rounds=rounds)
    cells = [figure(ours[place]) if call else "" for place, call in ((0, with_numpy), (-1, with_torch))]
    print(f"| {name} | {figure(theirs)} | {' | '.join(cells)} | {figure(theirs / max(ours))}x |", flush=True)


def figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def in_new_process(code, repeats=5):
    """The median seconds and peak megabytes of running Python code from a cold start. A first run fills the caches."""
    peak = "import re; print(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1])"
    runs = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        output = subprocess.run([sys.executable, "-c", f"{code}\n{peak}"], capture_output=True, check=True).stdout
        runs.append((time.perf_counter() - started, int(output.split()[-1]) / 1024))
    return [statistics.median(column) for column in zip(*runs[1:], strict=True)]


def objects(rng, count, median, width=WIDTH, height=HEIGHT):
    """Placed uniformly, with a log-normal size (sigma 0.8) and a little variation in shape."""
    center = rng.uniform(0, 1, (count, 2)) * (width, height)
    size = median * np.exp(rng.normal(0, 0.8, (count, 1)) + rng.normal(0, 0.25, (count, 2)))
    return np.hstack([center - size / 2, center + size / 2]).astype(np.float32)


def clustered(rng, count):
    """20 boxes around each object, with corners jittered by 8% of its side."""
    boxes = objects(rng, -(-count // 20), 50).repeat(20, axis=0)[:count]
    return (boxes + rng.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)).astype(np.float32)
