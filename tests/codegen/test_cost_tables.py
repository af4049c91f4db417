"""Each core's cost table covers every kernel, and a missing entry is an error."""

from dataclasses import replace

import pytest

from simmer.codegen.costs.cost_table import load_cost_table
from simmer.codegen.kernels.loops import LaneCounts
from simmer.codegen.kernels.registry import list_kernels
from simmer.cores import CORES
from support.conv_layers import CONV_KINDS, build_conv_layer, build_random_conv_layer, replace_min_weights
from support.operator_layers import FAMILIES, build_random_kernel

M4 = CORES["cortex-m4"]


@pytest.mark.parametrize("core", CORES.values(), ids=CORES)
def test_cost_table_covers_every_kernel(core):
    layers = [build_random_conv_layer(kind, seed) for kind in CONV_KINDS for seed in range(4)]
    layers += [replace_min_weights(layer) for layer in layers]
    kernels = [kernel for layer in layers for kernel in list_kernels(layer, core)]
    kernels += [build_random_kernel(family, core, seed) for family in FAMILIES for seed in range(6)]
    assert {kernel.family for kernel in kernels} == set(load_cost_table(core).cycles_per_operation)
    for kernel in kernels:
        assert kernel.estimate_cycles(2) > 0 and kernel.stack_bytes > 0
        assert kernel.flash_bytes > sum(array.nbytes for array in kernel.build_constants().values())
        assert min(kernel.shared_code_bytes.values()) > 0


def test_missing_cost_key_raises(monkeypatch):
    for kernel in (build_random_kernel("add", M4, 0), *list_kernels(build_conv_layer((4, 4, 4), 4), M4)):
        with monkeypatch.context() as patch, pytest.raises(KeyError, match="calls"):
            patch.delitem(load_cost_table(M4).cycles_per_operation[kernel.family], "calls")
            kernel.estimate_cycles()


def test_lane_counts_reject_unknown_instruction_set(monkeypatch):
    core = replace(M4, name="future", instruction_set="sve")
    monkeypatch.setitem(CORES, core.name, core)
    with pytest.raises(AttributeError, match="sve"):
        LaneCounts(1, 1, 4, 8, 8).split_run(16, core)


def test_microkernel_name_labels_its_arguments():
    kernel = list_kernels(build_conv_layer((4, 4, 8), 4, window=1), M4)[1]
    expected = "simmer_im2col_dsp_lanes2_kblocks4_peeled4_iterations0_stride16_layout1_signed1"
    assert kernel.microkernel.name == expected
