"""Every operation beside its peers, as a table and a chart."""

import functools
import logging
import warnings
from pathlib import Path

import torch

from benchmarks.cases import Cases
from benchmarks.timing import figure, header, milliseconds, row, with_peak

DOCS = Path(__file__).parents[1] / "docs"


def measure(case, device):
    """Times by name, and the peak megabytes of ours and of the first peer."""
    tensors = [torch.tensor(each, device=device) for each in case.inputs]
    ours = {"torch": functools.partial(case.ours, *tensors)}
    if device == "cpu" and not case.torch_only:
        ours["NumPy"] = functools.partial(case.ours, *case.inputs)
    results = [call() for call in ours.values()]
    peaks = [with_peak(ours["torch"], device)[1]]
    for name, peer in case.peers.items():
        theirs, peak = with_peak(peer, device)
        assert all(case.agree(result, theirs) for result in results), f"{case.name}: {name} gives another result"
        peaks.append(peak)
    reading = [each.max for each in tensors]
    *times, limit = milliseconds(*ours.values(), *case.peers.values(), lambda: [read() for read in reading])
    ours_times, peer_times = (
        dict(zip(ours, times, strict=False)),
        dict(zip(case.peers, times[len(ours) :], strict=True)),
    )
    return ours_times, peer_times, limit if tensors else None, peaks[:2]


def main(only=""):
    logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="torch")
    header(
        *("Operation", "Other peers (ms)", "torchvision (ms)", "NumPy (ms)", "torch (ms)", "Read once (ms)"),
        *("Faster than torchvision", "Than the best peer", "Peak MB, theirs / ours"),
        left=2,
    )
    gains = {}
    for case in Cases("cpu"):
        if only not in case.name:
            continue
        ours, peers, limit, (our_peak, their_peak) = measure(case, "cpu")
        (_, first), *others = peers.items()
        ratios = first / max(ours.values()), min(peers.values()) / max(ours.values())
        listed = ", ".join(f"{name} {figure(time)}" for name, time in others)
        times = first, ours.get("NumPy"), ours["torch"], limit
        row(case.name, listed, *times, *(f"{figure(each)}x" for each in ratios), f"{their_peak:,.0f} / {our_peak:,.0f}")
        if case.headline:
            gains[case.name] = ratios
    if not only:
        draw(gains, DOCS / "pictures" / "performance.png")


def draw(gains, path):
    from matplotlib.figure import Figure

    from anchorbox.report.style import save_figure

    chart = Figure((7.5, 4.4), layout="constrained")
    axes = chart.subplots()
    for side, (label, colour) in enumerate({"torchvision": "#1f6feb", "the fastest peer": "#e8833a"}.items()):
        places, ratios = [place + 0.4 * side - 0.2 for place in range(len(gains))], [g[side] for g in gains.values()]
        bars = axes.barh(places, [ratio - 1 for ratio in ratios], 0.38, left=1, color=colour, label=f"than {label}")
        axes.bar_label(bars, [f"{figure(ratio)}x" for ratio in ratios], padding=3, fontsize=8)
    axes.set(xscale="log", xlabel="Times faster, on a CPU", xlim=(1, 3 * max(map(max, gains.values()))))
    axes.set_yticks(range(len(gains)), list(gains))
    axes.xaxis.set_major_formatter("{x:,.0f}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    save_figure(chart, path)
