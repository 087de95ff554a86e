"""What a new process pays, Python's own start-up included, once kernels are cached."""

from benchmarks.timing import in_new_process

FIRST_DETECTIONS = """
import numpy as np, anchorbox as ab
raw = np.full((1, 25200, 85), -6, np.float32)
raw[0, ::500] = 1
assert ab.postprocess(ab.preset("yolov5").grid(width=640, height=640), raw)[0]
"""


def command(*arguments):
    return f"from anchorbox.cli.main import run\nassert run({list(map(str, arguments))}) == 0"


def main():
    print("| In a new process | Seconds |\n| --- | --: |")
    for name, code in {
        "`import anchorbox`": "import anchorbox",
        "First YOLOv5 detections": FIRST_DETECTIONS,
        "`anchorbox --help`": command("--help"),
        "`anchorbox anchors yolov5`": command("anchors", "yolov5"),
    }.items():
        print(f"| {name} | {in_new_process(code)[0]:.2f} |", flush=True)
