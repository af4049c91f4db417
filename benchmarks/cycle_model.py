"""Check the cost tables against the profiler, on random layers that they were not fitted to.

python benchmarks/cycle_model.py [--fit] [--seed-count N] [CORE ...]

--fit first profiles other layers and rewrites codegen/costs/tables/CORE.json. A kernel counts how often each
of its loops runs, and the fit finds the cycles of one iteration of each.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile
from scipy.optimize import linprog, nnls

from simmer.codegen import runtime_files
from simmer.codegen.costs import cost_table
from simmer.codegen.kernels.base import Kernel
from simmer.codegen.kernels.conv.base import ConvKernel
from simmer.codegen.kernels.conv.scalar import ScalarKernel
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.kernels.registry import list_kernels, list_scalar_kernels
from simmer.codegen.rounding import round_up
from simmer.cores import CORES, Core
from simmer.targets import elf_file, toolchain

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import kernel_tester
from support.conv_layers import CONV_KINDS, build_random_conv_layer, replace_min_weights
from support.kernel_tester import Case
from support.operator_layers import FAMILIES, build_random_kernel

FIT_SEEDS = range(72)
FIRST_CHECK_SEED = 1000
LAYER_LIMITS = ((8, 16), (24, 24), (12, 72))
"""Pairs of a maximum feature map size and a maximum channel count."""
MAX_REFERENCE_MACS = 60_000
MAX_CYCLE_ERROR = 0.10
"""Bounds the worst relative error of a convolution family, and the median of any other family."""
MARGIN_BYTES = 16
MICROKERNEL_MARGIN = 1.04
COLUMNS = (
    "core",
    "family",
    "cases",
    "median error",
    "worst error",
    "flash margin",
    "stack margin",
    "verdict",
)


class Sample(NamedTuple):
    """The measured costs of one case."""

    kernel: Kernel
    call_count: int
    cycles: int
    stack_bytes: int
    flash_bytes: int
    microkernel_bytes: int


def generate_kernels(core: Core, seed: int, rng: np.random.Generator) -> Iterator[Kernel]:
    """Yield one kernel of each applicable family, for one random layer of each kind."""
    for kind in CONV_KINDS:
        layer = build_random_conv_layer(kind, seed, *LAYER_LIMITS[seed // 2 % len(LAYER_LIMITS)])
        kernels = list_kernels(layer, core)
        if seed % 2:
            kernels += list_scalar_kernels(
                ConvSpec(replace_min_weights(layer) if seed % 4 == 1 else layer), core
            )
        for family, kernel in {kernel.family: kernel for kernel in rng.permutation(kernels)}.items():
            if family != "reference" or layer.node.macs <= MAX_REFERENCE_MACS:
                yield kernel
    yield from (build_random_kernel(family, core, seed) for family in FAMILIES)


def measure_samples(core: Core, seeds: range, directory: Path) -> dict[str, list[Sample]]:
    """Return the samples of each family. A third of them run stripe by stripe through ring buffers."""
    cases = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for kernel in generate_kernels(core, seed, rng):
            cases.append(
                Case(kernel, stripes_per_call=1, uses_rings=True) if rng.integers(3) == 0 else Case(kernel)
            )
    results = kernel_tester.measure_cases(cases, core, directory)
    with (directory / "cases.elf").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        symbol_sizes = {symbol.name: round_up(symbol["st_size"], 4) for symbol in symbols}
    case_sizes = Counter()
    for name, size in symbol_sizes.items():
        case_sizes[name.partition("_")[0]] += size
    samples = defaultdict(list)
    for index, (case, (measurement, stack_bytes)) in enumerate(zip(cases, results, strict=True)):
        sizes = stack_bytes, case_sizes[f"case{index}"], get_microkernel_bytes(case.kernel, symbol_sizes)
        samples[case.kernel.family].append(Sample(case.kernel, case.call_count, measurement.cycles, *sizes))
    return dict(sorted(samples.items()))


def get_microkernel_bytes(kernel: Kernel, symbol_sizes: Mapping[str, int]) -> int:
    """Return the size of a generated microkernel and of the helper functions named after it."""
    if not isinstance(kernel, ScalarKernel):
        return 0
    return sum(size for name, size in symbol_sizes.items() if name.startswith(kernel.microkernel.name))


def measure_code_bytes(core: Core, name: str, directory: Path) -> int:
    """Return the flash size of a `.c` file of the runtime, or of the library's division function."""
    if name != cost_table.DIVISION_FUNCTION:
        source = runtime_files.list_runtime_files()[name]
        (compiled,) = toolchain.compile_objects(core, [source], runtime_files.INCLUDE_DIRECTORIES, directory)
        return round_up(elf_file.read_section_sizes(compiled).flash_bytes, 4)
    source = directory / "divide.c"
    source.write_text("unsigned divide(unsigned a, unsigned b) { return a % b; }")
    (compiled,) = toolchain.compile_objects(core, [source], [], directory)
    linked = toolchain.link_for_size(core, [compiled], directory / "divide.elf")
    return elf_file.read_section_sizes(linked).flash_bytes - elf_file.read_section_sizes(compiled).flash_bytes


def build_design_matrix(rows: Sequence[Mapping[str, float]]) -> tuple[list[str], np.ndarray]:
    keys = sorted({key for row in rows for key in row})
    return keys, np.array([[row.get(key, 0) for key in keys] for row in rows], float)


def fit_cycles(samples: Sequence[Sample]) -> dict[str, float]:
    """Return the nonnegative cycles per operation that minimize the squared relative error."""
    keys, counts = build_design_matrix(
        [sample.kernel.count_operations(sample.call_count) for sample in samples]
    )
    cycles = np.array([sample.cycles for sample in samples])
    solution, _ = nnls(counts / cycles[:, None], np.ones(len(cycles)), maxiter=10_000)
    return dict(zip(keys, solution.round(3).tolist(), strict=True))


def fit_microkernel_bytes(samples: Sequence[Sample]) -> dict[str, float]:
    """Return the bytes per component that give the tightest upper bound on every microkernel."""
    keys, counts = build_design_matrix([sample.kernel.microkernel.components for sample in samples])
    sizes = np.array([sample.microkernel_bytes for sample in samples])
    solution = linprog(counts.sum(axis=0) + 1e-3, -counts, -sizes).x * MICROKERNEL_MARGIN
    return dict(zip(keys, solution.round(2).tolist(), strict=True))


def fit_table(core: Core, directory: Path) -> None:
    """Measure `core` and write its cost table."""
    table = cost_table.CostTable({}, {}, {}, {}, {})
    linked_names = set()
    for family, samples in measure_samples(core, FIT_SEEDS, directory).items():
        linked_names.update(*(cost_table.list_linked_code(sample.kernel.sources, core) for sample in samples))
        wrapper_bytes = max(sample.flash_bytes - sample.kernel.count_variable_bytes() for sample in samples)
        table.wrapper_bytes[family] = wrapper_bytes + MARGIN_BYTES
        table.stack_bytes[family] = max(sample.stack_bytes for sample in samples) + MARGIN_BYTES
        table.cycles_per_operation[family] = fit_cycles(samples)
        if samples[0].microkernel_bytes:
            table.microkernel_bytes[family] = fit_microkernel_bytes(samples)
    table.shared_code_bytes.update((name, measure_code_bytes(core, name, directory)) for name in linked_names)
    text = json.dumps(vars(table), indent=1, sort_keys=True)
    (cost_table.TABLE_DIRECTORY / f"{core.name}.json").write_text(text + "\n")
    cost_table.load_cost_table.cache_clear()


def compute_flash_margin(sample: Sample) -> int:
    kernel = sample.kernel
    microkernel_bytes = kernel.shared_code_bytes[kernel.microkernel.name] if sample.microkernel_bytes else 0
    return kernel.flash_bytes + microkernel_bytes - sample.flash_bytes - sample.microkernel_bytes


def check_table(core: Core, seeds: range, directory: Path) -> bool:
    """Print one row for each family, and return whether all of them meet their targets."""
    verdicts = []
    for family, samples in measure_samples(core, seeds, directory).items():
        errors = [
            abs(sample.kernel.estimate_cycles(sample.call_count) / sample.cycles - 1) for sample in samples
        ]
        flash_margins = [compute_flash_margin(sample) for sample in samples]
        stack_margins = [sample.kernel.stack_bytes - sample.stack_bytes for sample in samples]
        error = max(errors) if isinstance(samples[0].kernel, ConvKernel) else np.median(errors)
        verdicts.append(error <= MAX_CYCLE_ERROR and min(flash_margins + stack_margins) >= 0)
        print(
            f"| {core.name} | {family} | {len(samples)} | {np.median(errors):.1%} | {max(errors):.1%} "
            f"| {min(flash_margins)} to {max(flash_margins)} | {min(stack_margins)} to {max(stack_margins)} "
            f"| {'met' if verdicts[-1] else 'MISSED'} |",
            flush=True,
        )
    return all(verdicts)


def main() -> int:
    core_names = [name for name, core in CORES.items() if core.cost_table_name == name]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cores", nargs="*", choices=core_names, metavar="CORE", help=", ".join(core_names))
    parser.add_argument("--fit", action="store_true", help="rewrite the cost tables first")
    parser.add_argument("--seed-count", type=int, default=24, help="layers of each kind to check")
    arguments = parser.parse_args()
    seeds = range(FIRST_CHECK_SEED, FIRST_CHECK_SEED + arguments.seed_count)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    passed = True
    for name in arguments.cores or core_names:
        with tempfile.TemporaryDirectory() as directory:
            if arguments.fit:
                fit_table(CORES[name], Path(directory))
            passed &= check_table(CORES[name], seeds, Path(directory))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
