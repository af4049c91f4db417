"""Compares planned random networks with the integer reference, over a matrix of compilers, flags and cores.

    python benchmarks/build_matrix.py --builds 5000

A second run resumes from the results in `--directory`, unless the sources have changed, and repeats the
builds that failed. The exit status is 1 if any build fails.
"""

import hashlib
import json
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import typer

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.build_matrix import GROUP_SIZE, BuildResult, run_builds  # noqa: E402

SOURCE_DIRECTORIES = ("runtime_c", "python/simmer/codegen", "python/simmer/targets", "tests/support")


def hash_sources() -> str:
    """Return a digest of the files that determine a build."""
    paths = sorted(path for directory in SOURCE_DIRECTORIES for path in (ROOT / directory).rglob("*"))
    contents = (path.read_bytes() for path in paths if path.is_file() and path.suffix != ".pyc")
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]


def read_passed_builds(log_path: Path) -> dict[int, BuildResult]:
    """Return the builds that passed, by index. A line that an interrupted run left incomplete is ignored."""
    lines = log_path.read_text().splitlines() if log_path.exists() else []
    results = (BuildResult(*json.loads(line)) for line in lines if line.endswith("null]"))
    return {result.index: result for result in results}


def run_group(cache_directory: Path, indices: list[int]) -> tuple[list[BuildResult], float]:
    """Return the results, and the CPU seconds of this process, the compilers and the emulators."""
    start_seconds = sum(os.times()[:4])
    return list(run_builds(indices, cache_directory)), sum(os.times()[:4]) - start_seconds


def print_counts(results: list[BuildResult]) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        for axis, values in result.axes.items():
            counts[axis].update(values)
    for axis, counter in counts.items():
        print(f"{axis}: " + ", ".join(f"{value} {count}" for value, count in sorted(counter.items())))


def main(
    builds: int = typer.Option(5000, min=1, help="The number of builds."),
    first: int = typer.Option(0, min=0, help="The index of the first build."),
    jobs: int = typer.Option(os.process_cpu_count(), min=1, help="The number of worker processes."),
    directory: Path = ROOT / "build" / "build_matrix",
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    log_path, indices = directory / f"results-{hash_sources()}.jsonl", range(first, first + builds)
    passed = read_passed_builds(log_path)
    results = [passed[index] for index in indices if index in passed]
    pending = (index for index in indices if index not in passed)
    groups = [list(group) for _, group in groupby(pending, lambda index: index // GROUP_SIZE)]
    print(f"{len(results)} of {builds} builds have already passed in {log_path}", flush=True)
    run, total_seconds = partial(run_group, directory / "objects"), 0.0
    with ProcessPoolExecutor(jobs) as pool, log_path.open("a") as log:
        for group, cpu_seconds in pool.map(run, groups, buffersize=8 * jobs):
            total_seconds += cpu_seconds
            for result in group:
                print("\n" + json.dumps(result), end="", file=log, flush=True)
                results.append(result)
                if result.error:
                    command = f"python benchmarks/build_matrix.py --first {result.index} --builds 1"
                    print(f"FAILED: {command}\n{result.error}\n", flush=True)
    print_counts(results)
    failure_count = sum(result.error is not None for result in results)
    print(f"{len(results)} builds, {failure_count} failed; this run took {total_seconds:.0f} CPU seconds")
    raise typer.Exit(int(failure_count > 0))


if __name__ == "__main__":
    typer.run(main)
