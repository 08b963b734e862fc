"""Classifies a picture with any ImageNet model that takes 1×3×224×224 floats, such as ResNet-50.

python examples/classify/classify.py resnet50.onnx photo.jpg [results/tables]
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import tuner

# The mean and the deviation of ImageNet's red, green and blue.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

if len(sys.argv) not in (3, 4):
    sys.exit(__doc__)
model_path, picture_path, *table = sys.argv[1:]

picture = ImageOps.fit(Image.open(picture_path).convert("RGB"), (224, 224))
pixels = (np.asarray(picture, np.float32) / 255 - MEAN) / DEVIATION

model = tuner.Model(model_path, *table)
scores, *_ = model.run(None, {model.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None]})
for label in np.argsort(scores[0])[::-1][:3]:
    print(f"class {label}: {scores[0, label]:.2f}")
