"""Find faces with MediaPipe's own model, without MediaPipe or PyTorch. docs/decoding.md says where to get it.

python examples/detect_faces.py face_detection_short_range.tflite photo.jpg
"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import anchorbox as ab

model = Interpreter(sys.argv[1])
model.allocate_tensors()
pixels, fit = ab.letterbox(Image.open(sys.argv[2]), width=128, height=128, fill=0)
model.set_tensor(model.get_input_details()[0]["index"], np.float32(pixels[None] / 127.5 - 1))
model.invoke()
offsets, logits = (model.get_tensor(output["index"]) for output in model.get_output_details())

grid = ab.preset("mediapipe-face").grid(width=128, height=128)
faces = ab.postprocess(grid, logits, offsets)[0].unletterbox(fit)
for box, score, anchor in zip(faces.xyxy, faces.scores, faces.anchor_index, strict=True):
    print(f"face {score:.2f} at {box.round().astype(int).tolist()}, from anchor {anchor}")
