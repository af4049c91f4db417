"""Maps each operator to the kernels that compute it."""

from collections.abc import Callable

from simmer.codegen.kernels.base import Kernel, Layer
from simmer.codegen.kernels.conv.depthwise import list_depthwise_kernels
from simmer.codegen.kernels.conv.im2col import list_im2col_kernels
from simmer.codegen.kernels.conv.packing import can_fold_requantization
from simmer.codegen.kernels.conv.reference import ReferenceKernel
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.kernels.conv.vector import list_vector_kernels
from simmer.codegen.kernels.conv.winograd import list_winograd_kernels
from simmer.codegen.kernels.data_movement import CopyKernel
from simmer.codegen.kernels.elementwise import AddKernel, LookupTableKernel, MulKernel
from simmer.codegen.kernels.polynomial import PolynomialKernel
from simmer.codegen.kernels.pooling import AveragePoolKernel, MaxPoolKernel, MeanKernel
from simmer.codegen.kernels.softmax import SoftmaxKernel
from simmer.cores import Core
from simmer.errors import InputError
from simmer.graph import operators as ops


def list_scalar_kernels(spec: ConvSpec, core: Core) -> list[Kernel]:
    """Return the optimized convolution kernels that need no vector unit."""
    if not can_fold_requantization(spec):
        return []
    direct_kernels = list_depthwise_kernels(spec, core) or list_im2col_kernels(spec, core)
    return [*direct_kernels, *list_winograd_kernels(spec, core)]


def _list_conv_kernels(layer: Layer, core: Core) -> list[Kernel]:
    spec = ConvSpec(layer)
    optimized_kernels = list_vector_kernels(spec, core) or list_scalar_kernels(spec, core)
    return [ReferenceKernel(spec, core), *optimized_kernels]


KERNEL_FACTORIES: dict[type[ops.Operator], Callable[[Layer, Core], list[Kernel]]] = {
    ops.Conv: _list_conv_kernels,
    ops.Linear: _list_conv_kernels,
    ops.Add: AddKernel.list_variants,
    ops.Mul: MulKernel.list_variants,
    ops.Activation: LookupTableKernel.list_variants,
    ops.Requantize: LookupTableKernel.list_variants,
    ops.MaxPool: MaxPoolKernel.list_variants,
    ops.AveragePool: AveragePoolKernel.list_variants,
    ops.Mean: MeanKernel.list_variants,
    ops.Softmax: SoftmaxKernel.list_variants,
    ops.Polynomial: PolynomialKernel.list_variants,
    **dict.fromkeys((ops.Concat, ops.Constant, ops.Pad, ops.Slice, ops.Transpose), CopyKernel.list_variants),
}


def list_kernels(layer: Layer, core: Core) -> list[Kernel]:
    """Return every kernel that can compute `layer` on `core`. They trade cycles against flash and RAM."""
    operator = layer.node.operator
    if type(operator) not in KERNEL_FACTORIES:
        raise InputError(
            f"layer {layer.node.name!r} ({operator.kind}) cannot run on the device; cut the network before it"
        )
    return KERNEL_FACTORIES[type(operator)](layer, core)
