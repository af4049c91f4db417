"""Writes small detection datasets in the formats of labeling tools."""

import json

import numpy as np
from PIL import Image

COLORS = {"red": (230, 30, 30), "blue": (30, 30, 230)}


def write_image(path, size=(40, 80), **save_options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size[::-1], "gray").save(path, **save_options)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())


def format_voc(boxes, size=(40, 80), filename="old name.jpg"):
    """Return a VOC document. Each of `boxes` is a name, four coordinates and optional XML elements."""
    objects = "".join(
        f"<object>\n<name>{name}</name>{''.join(elements)}\n<bndbox>\n<xmin>{left}</xmin>\n<ymin>{top}</ymin>\n"
        f"<xmax>{right}</xmax>\n<ymax>{bottom}</ymax>\n</bndbox>\n</object>\n"
        for name, left, top, right, bottom, *elements in boxes
    )
    sizes = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>\n{sizes}\n{objects}</annotation>\n"


def format_coco(names, annotations, categories, size=(40, 80)):
    images = [
        {"id": i, "file_name": name, "width": size[1], "height": size[0]} for i, name in enumerate(names)
    ]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return json.dumps(content, indent=1)


def write_squares(directory, count=48, size=(64, 64), seed=0):
    """Write a YOLO dataset without splits, in which each image has one red or blue square on noise."""
    random = np.random.default_rng(seed)
    write_text(directory / "classes.txt", "\n".join(COLORS))
    for index in range(count):
        image = random.integers(90, 160, (*size, 3), np.uint8)
        square_size = random.integers(18, 30)
        top, left = (random.integers(0, extent - square_size) for extent in size)
        image[top : top + square_size, left : left + square_size] = list(COLORS.values())[index % 2]
        row = np.array([left + square_size / 2, top + square_size / 2, square_size, square_size]) / np.tile(
            size[::-1], 2
        )
        write_text(directory / "labels" / f"{index}.txt", f"{index % 2} {' '.join(map(str, row))}\n")
        (directory / "images").mkdir(exist_ok=True)
        Image.fromarray(image).save(directory / "images" / f"{index}.png")
    return directory
