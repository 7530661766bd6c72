"""Synthetic pictures with detail at several scales."""

import cv2
import numpy as np


def draw_textured_scene(seed, width=240, height=180):
    rng = np.random.default_rng(seed)
    size = width, height
    layers = (
        cv2.resize(rng.normal(0, 1, (height // step, width // step, 3)), size, interpolation=cv2.INTER_CUBIC)
        for step in (60, 30, 15, 8)
    )
    return (rng.uniform(90, 160, 3) + 22 * sum(layers)).clip(0, 255).astype(np.uint8)
