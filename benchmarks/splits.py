"""Measures the CPU seconds that signatures, grouping and training records add, at two dataset sizes."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from PIL import Image
from result_table import Row, print_result_table

from simmer.data.dataset import Dataset, Split
from simmer.data.duplicates import record_images
from simmer.data.image_store import ImageArray, ImageFiles, ImageSource, ImageStore
from simmer.data.provenance import exclude_seen_images
from simmer.data.resize import resize
from simmer.data.splits import complete_splits
from simmer.graph.model import Provenance

IMAGE_SIZE = (32, 32)
MAX_SECONDS_PER_IMAGE = 60 / 100_000


def generate_images(count: int, has_fixed_background: bool) -> np.ndarray:
    random = np.random.default_rng(0)
    if has_fixed_background:
        return random.integers(120, 136, (count, *IMAGE_SIZE, 3), np.uint8)
    batches = np.array_split(random.integers(0, 256, (count, 4, 4, 3), np.uint8), 100)
    return np.concatenate([resize(batch, IMAGE_SIZE) for batch in batches])


def measure_seconds[T](function: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `function`, and the CPU seconds that it took on all threads."""
    start = time.process_time()
    return function(), time.process_time() - start


def measure_stages(images: ImageSource, baseline_seconds: float = 0) -> dict[str, float]:
    """Return the CPU seconds of each stage, in the order of `simmer train`, less a decoding baseline."""
    seconds = {"signatures": measure_seconds(lambda: images.signatures)[1] - baseline_seconds}
    rows = np.arange(len(images))
    unsplit = Split(ImageStore(images, IMAGE_SIZE, 3), rows, rows % 10)
    splits, seconds["grouping"] = measure_seconds(lambda: complete_splits({"train": unsplit}, 0))
    data = Dataset(*splits, tuple("0123456789"), "", unsplit)
    data, seconds["excluding"] = measure_seconds(lambda: exclude_seen_images(data, Provenance()))
    seconds["recording"] = measure_seconds(lambda: record_images([data.train, data.validation]))[1]
    return seconds


def decode_files(paths: list[Path]) -> None:
    """Decode each file, which validating a dataset takes with or without signatures."""
    for path in paths:
        with Image.open(path) as image:
            image.load()


def main(image_count: int = 100_000) -> None:
    rows: list[Row] = []

    def add_row(name: str, images: ImageSource, baseline_seconds: float = 0) -> None:
        stages, limit = measure_stages(images, baseline_seconds), MAX_SECONDS_PER_IMAGE * len(images)
        total = sum(stages.values())
        result = f"{total:.1f} s: " + ", ".join(f"{key} {value:.1f}" for key, value in stages.items())
        rows.append((f"{len(images):,} {name}", result, f"< {limit:.0f} s", total < limit))

    for count in (image_count // 4, image_count):
        add_row("images of one background", ImageArray(generate_images(count, True)))
        add_row("distinct images", ImageArray(images := generate_images(count, False)))
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.jpg") for index in range(image_count)]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path)
        add_row("JPEG files", ImageFiles(paths), measure_seconds(lambda: decode_files(paths))[1])
    print_result_table(rows)


if __name__ == "__main__":
    typer.run(main)
