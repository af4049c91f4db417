"""Planned random networks, built with many compilers and flags, and compared with the integer reference.

A build is a function of its index alone. Consecutive builds form a group that shares one plan and one
processor. A processor keeps its configurations for `PLANS_PER_CONFIGURATION` groups, so that the runtime's
object files come from the cache.
"""

import random
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

from simmer.budget import Budget
from simmer.codegen.passes.dead_channels import build_device_graph
from simmer.codegen.planner import plan_min_memory
from simmer.cores import CORES
from simmer.graph.model import Model
from simmer.targets.device import EmulatedFirmware
from simmer.targets.tools import TargetError
from support.c_builds import ALLOW_FALLBACK, PROCESSORS, STRICT
from support.firmware import assert_matches_reference, write_model
from support.random_dags import build_small_dag

GROUP_SIZE = 5
PLANS_PER_CONFIGURATION = 24
TIMEOUT_SECONDS = 60
COMPILERS = ("gcc", "clang-19")
OPTIMIZATION_LEVELS = ("-O0", "-Og", "-O1", "-O2", "-O3", "-Os")
EXTRA_FLAGS = (
    "-fstack-protector-all",
    "-finstrument-functions",
    "-fno-omit-frame-pointer",
    "-mno-unaligned-access",
    "-ftrivial-auto-var-init=pattern",
    "-fno-inline",
    "-fno-builtin",
    "-funsigned-char",
)


class Configuration(NamedTuple):
    processor: str
    compiler: str
    optimization: str
    float_abi: str | None
    extra_flags: tuple[str, ...]

    @property
    def flags(self) -> list[str]:
        abi = [f"-mfloat-abi={self.float_abi}"] if self.float_abi else []
        return [*PROCESSORS[self.processor].flags, *abi, self.optimization, *self.extra_flags, ALLOW_FALLBACK]


class BuildResult(NamedTuple):
    index: int
    axes: dict[str, list[str]]
    """The values that the build has on each axis of the matrix."""
    error: str | None


def get_configuration(index: int) -> Configuration:
    """Return the configuration of build `index`. Each processor cycles through all compilers and levels."""
    group, slot = divmod(index, GROUP_SIZE)
    plan_index, processor_index = divmod(group, len(PROCESSORS))
    name, processor = list(PROCESSORS.items())[processor_index]
    number = plan_index // PLANS_PER_CONFIGURATION * GROUP_SIZE + slot
    pairs = list(product(COMPILERS, OPTIMIZATION_LEVELS))
    random.Random(name).shuffle(pairs)
    rng = random.Random(f"{name} {number}")
    float_abi = processor.float_abis[number % len(processor.float_abis)] if processor.float_abis else None
    # Only the 32-bit Arm compilers, which are those with a float ABI, have the -m option.
    flags = tuple(flag for flag in EXTRA_FLAGS if rng.random() < 0.3 and (float_abi or flag[1] != "m"))
    return Configuration(name, *pairs[number % len(pairs)], float_abi, flags)


def run_builds(indices: Iterable[int], cache_directory: Path) -> Iterator[BuildResult]:
    """Build and run each of `indices`, with object files cached in `cache_directory`."""
    for group, members in groupby(indices, lambda index: index // GROUP_SIZE):
        with tempfile.TemporaryDirectory(prefix="simmer-") as directory:
            try:
                graph, plan = _write_firmware(group, Path(directory))
            except Exception:  # A planner bug fails this group's builds, and the other groups still run.
                yield from [BuildResult(index, {}, traceback.format_exc()) for index in members]
                continue
            for index in members:
                configuration = get_configuration(index)
                error = _find_error(graph, Path(directory), configuration, cache_directory)
                yield BuildResult(index, _describe_axes(plan, configuration), error)


def _write_firmware(group, directory):
    """Plan two groups in three for their processor's own core, and the others for any target."""
    rng = random.Random(group)
    own_core = PROCESSORS[get_configuration(group * GROUP_SIZE).processor].core
    core = own_core if rng.random() < 2 / 3 else rng.choice(list(CORES.values()))
    model = Model(int8_graph=build_small_dag(group))
    minimal = plan_min_memory(build_device_graph(model), core)
    ram_bytes = minimal.cost.ram_bytes + int(minimal.arena_bytes * rng.choice((0, 0.1, 0.3, 0.6, 1, 8)))
    # Without a flash limit the planner prefers small kernels; with a large one it takes the fastest.
    budget = Budget(rng.choice((None, 1 << 30, 1 << 30)), ram_bytes)
    return model.graph, write_model(directory, model, core.name, budget)


def _find_error(graph, directory, configuration, cache_directory):
    core = PROCESSORS[configuration.processor].core
    compiler = None if configuration.compiler == "gcc" else configuration.compiler
    flags = [*STRICT, *configuration.flags]
    try:
        firmware = EmulatedFirmware(
            directory, "model", core, flags, compiler, TIMEOUT_SECONDS, cache_directory
        )
        assert_matches_reference(firmware, graph, sample_count=1)
    except (AssertionError, TargetError) as error:
        return f"{configuration.compiler} {' '.join(flags)} for {core.name}: {error}"
    return None


def _describe_axes(plan, configuration):
    features = {
        "overlap": any(option.overlap and option.overlap.aliasing_offset for option in plan.options),
        "in place": any(option.overlap and not option.overlap.aliasing_offset for option in plan.options),
        "cascade": any(len(step.stages) > 1 for step in plan.arena.steps),
        "compaction": plan.arena.moved_bytes,
    }
    return {
        "target": [plan.core.name],
        "processor": [configuration.processor],
        "instruction set": [PROCESSORS[configuration.processor].instruction_set],
        "compiler": [configuration.compiler],
        "optimization": [configuration.optimization],
        "float ABI": [configuration.float_abi or "none"],
        "flag": list(configuration.extra_flags) or ["none"],
        "memory": [name for name, is_used in features.items() if is_used],
        "kernel": sorted({type(option.kernel).__name__ for option in plan.options}),
    }
