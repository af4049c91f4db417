"""A seeded sample of the builds that `benchmarks/build_matrix.py` runs."""

import pytest

from simmer.codegen.kernels.registry import KERNEL_FACTORIES
from simmer.graph import operators as ops
from support import build_matrix
from support.c_builds import PROCESSORS
from support.random_dags import build_small_dag

SAMPLE = [group * build_matrix.GROUP_SIZE + group % build_matrix.GROUP_SIZE for group in range(20)]


@pytest.mark.parametrize("index", SAMPLE)
def test_build_matches_reference(index, tmp_path):
    (result,) = build_matrix.run_builds([index], tmp_path)
    assert result.error is None, result.error


def test_sample_covers_every_value_of_every_build_axis():
    processors, compilers, levels, abis, flags = zip(
        *map(build_matrix.get_configuration, SAMPLE), strict=True
    )
    assert set(processors) == set(PROCESSORS)
    assert set(compilers) == set(build_matrix.COMPILERS)
    assert set(levels) == set(build_matrix.OPTIMIZATION_LEVELS)
    assert set(abis) == {None, "soft", "softfp", "hard"}
    assert set().union(*flags) == set(build_matrix.EXTRA_FLAGS)


def test_random_networks_cover_every_operator():
    operators = {type(node.operator) for seed in range(80) for node in build_small_dag(seed).nodes}
    assert operators >= {*KERNEL_FACTORIES, ops.Reshape}
