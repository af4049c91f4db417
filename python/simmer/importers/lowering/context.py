"""The graph under construction, and the conversion of views to the layouts that operators need."""

from dataclasses import replace

import numpy as np

from simmer import limits
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.importers.lowering.call import NoEquivalentError
from simmer.importers.lowering.views import NHWC, Order, View, get_stored_shape


class Context:
    def __init__(self, batch_size: int) -> None:
        self.builder = GraphBuilder()
        self.batch_size = batch_size
        """The batch size that the model's constant shapes were written for."""
        self.layer_name = "input"
        """The name of the ONNX node being lowered."""
        self.preferred_names: dict[str, str] = {}
        """Each node's name without the numeric suffix that unused nodes may have forced on it."""
        self.qparams: dict[str, tuple[float, float]] = {}
        """The scale and zero point of each node whose values the model rounds."""
        self.bounds: dict[str, ops.Clamp] = {}
        self.unexpanded_views: dict[View, View] = {}
        self._materialized: dict[tuple[View, Order], str] = {}

    def add(self, operator: ops.Operator, *inputs: str, is_auxiliary: bool = False) -> str:
        """Add a node. An auxiliary node only prepares a layer's input, and does not take the layer's name."""
        preferred_name = f"{self.layer_name}.{operator.kind.lower()}" if is_auxiliary else self.layer_name
        name = self.builder.add(preferred_name, operator, *inputs)
        self.preferred_names[name] = preferred_name
        return name

    def add_constant(self, array: np.ndarray, order: Order) -> str:
        limits.check_limit(
            f"the number of values in layer {self.layer_name!r}", array.size, limits.MAX_TENSOR_ELEMENT_COUNT
        )
        value = np.array(array.transpose(order), np.float32).reshape(get_stored_shape(array.shape, order))
        return self.add(ops.Constant(value), is_auxiliary=True)

    def apply_elementwise(self, operator: ops.Operator, view: View) -> View:
        """Add `operator`, which must be independent of the layout, and return its view."""
        return replace(view, node=self.add(operator, view.node))

    def get_cheapest_order(self, view: View) -> Order:
        """Return the axis order in which materializing `view` needs the least data movement."""
        identity = tuple(range(view.ndim))
        preferred_orders = [NHWC, identity] if view.ndim == 4 else [identity]
        contiguous_orders = [
            order
            for order in preferred_orders
            if (transposed := view.transpose(order)) and transposed.is_contiguous
        ]
        if contiguous_orders:
            return min(
                contiguous_orders,
                key=lambda order: get_stored_shape(view.shape, order) != self.builder[view.node].shape,
            )
        axes = view.split_runs_by_axis()
        if axes is None:
            return identity
        return tuple(
            sorted(identity, key=lambda axis: -max((run[1] for run in axes[axis]), default=view.size))
        )

    def get_stored_axis(self, view: View, order: Order, axis: int) -> int:
        """Return the index of the ONNX `axis` in the node that `materialize(view, order)` returns."""
        stored_axis = order.index(range(view.ndim)[axis]) - (
            view.ndim - len(get_stored_shape(view.shape, order))
        )
        if stored_axis < 0:
            raise NoEquivalentError
        return stored_axis

    def transpose(self, view: View, order: Order) -> View:
        transposed = view.transpose(order)
        if transposed is None:
            contiguous = View.from_order(
                self._make_contiguous(view), view.shape, range(view.ndim), view.dtype
            )
            return self.transpose(contiguous, order)
        return transposed

    def materialize(self, view: View, order: Order) -> str:
        """Return the name of a node that stores the axes of `view` contiguously in `order`."""
        if (view, order) not in self._materialized:
            node = self._make_contiguous(self.transpose(view, order))
            self._materialized[view, order] = self.reshape_node(node, get_stored_shape(view.shape, order))
        return self._materialized[view, order]

    def reshape_node(self, node: str, shape: ops.Shape) -> str:
        return (
            node
            if self.builder[node].shape == shape
            else self.add(ops.Reshape(shape), node, is_auxiliary=True)
        )

    def _make_contiguous(self, view: View) -> str:
        if view.is_contiguous:
            return view.node
        # A 1x1 feature map keeps a spatial axis, so that `resize_input` can enlarge it later.
        is_single_pixel = self.builder[view.node].shape[:-1] == (1, 1)
        runs = [(1, view.size), *view.runs] if is_single_pixel else view.runs
        stored_runs = sorted(runs, key=lambda run: -run[1])
        source = self.reshape_node(view.node, tuple(size for size, _ in stored_runs))
        return self.add(
            ops.Transpose(tuple(stored_runs.index(run) for run in runs)), source, is_auxiliary=True
        )
