"""OpenCV's decoder, which Albumentations recommends and Ultralytics uses."""

from typing import Any

import cv2
import numpy as np

cv2.setNumThreads(0)  # a DataLoader's workers take the cores


def decode(encoded: Any) -> np.ndarray:
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise ValueError("OpenCV cannot decode one of the sample's images")
    return image
