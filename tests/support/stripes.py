"""A stripe orientation dataset, and a network that learns it in a second."""

import numpy as np
from PIL import Image

CLASSES = ['<b>"across"</b> \\ */', "down é", "slanted"]

NETWORK = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 3 * 4, 3),
        )
"""


def generate_stripes(count, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    rows, columns = np.mgrid[:12, :16]
    waves = np.stack([rows, columns, rows + columns])[labels] * 1.3 + random.uniform(0, 6, (count, 1, 1))
    images = 128 + 80 * np.sin(waves)[..., None] + random.normal(0, 20, (count, 12, 16, 3))
    return images.clip(0, 255).astype(np.uint8), labels


def write_task(directory):
    """Write net.py, stripes.npz, and one image of each class to `directory`."""
    (directory / "net.py").write_text(NETWORK)
    images, labels = generate_stripes(600)
    np.savez(directory / "stripes.npz", x=images, y=labels, classes=CLASSES)
    for label, image in enumerate(generate_stripes(3, seed=1)[0]):
        Image.fromarray(image.repeat(3, 0).repeat(3, 1)).save(directory / f"{label}.png")
