"""Everyday image processing with OpenCV, which runs its own kernels for a UMat."""

import hashlib

import cv2
import numpy as np

photo = cv2.UMat(np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8))
grey = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)
turn = cv2.getRotationMatrix2D((160, 120), 20, 1)

results = [
    cv2.cvtColor(photo, cv2.COLOR_BGR2HSV),
    cv2.resize(photo, (200, 150)),
    cv2.warpAffine(grey, turn, (320, 240)),
    cv2.GaussianBlur(grey, (7, 7), 1.5),
    cv2.medianBlur(grey, 3),
    cv2.Sobel(grey, cv2.CV_32F, 1, 0),
    cv2.bilateralFilter(grey, 5, 30, 30),
    cv2.erode(grey, np.ones((3, 3), np.uint8)),
    cv2.threshold(grey, 100, 255, cv2.THRESH_BINARY)[1],
    cv2.equalizeHist(grey),
    cv2.pyrDown(grey),
    cv2.flip(grey, 1),
    cv2.transpose(grey),
    cv2.addWeighted(grey, 0.3, cv2.flip(grey, 0), 0.7, 0),
    cv2.copyMakeBorder(grey, 4, 4, 4, 4, cv2.BORDER_REFLECT),
]
for result in results:
    print(hashlib.sha256(result.get()).hexdigest())
