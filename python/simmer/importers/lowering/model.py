"""Lowering of an ONNX model at batch size 1. Each node becomes a constant, a view, operators or `Foreign`."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from simmer import limits
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.importers.input_spec import InputSpec
from simmer.importers.lowering import elementwise, integer
from simmer.importers.lowering.activation_patterns import ActivationMatcher
from simmer.importers.lowering.call import Call, NoEquivalentError, build_value_info
from simmer.importers.lowering.canonicalize import canonicalize
from simmer.importers.lowering.context import Context
from simmer.importers.lowering.registry import find_rule
from simmer.importers.lowering.views import Order, View, get_stored_shape
from simmer.nn.onnx_utils import MALFORMED_MODEL_ERRORS


class LoweredModel(NamedTuple):
    graph: Graph
    """Its second node is an identity `Affine`, a placeholder for the normalization."""
    input_spec: InputSpec
    output_orders: list[Order]
    """For each ONNX output, the order in which the graph's output holds its axes."""
    qparams: dict[str, tuple[float, float]]
    """The scale and zero point of each node whose values the ONNX model rounds and the graph does not."""


def lower_model(model: onnx.ModelProto, input_spec: InputSpec) -> LoweredModel:
    context = Context(input_spec.batch_size)
    input_name = context.add(ops.Input(input_spec.image_shape))
    image = View.from_order(input_name, input_spec.shape, input_spec.order, input_spec.dtype)
    context.layer_name = "normalize"
    values: dict[str, Any] = {"": None, input_spec.name: elementwise.add_affine(context, image)}
    opsets = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import
    }
    _GraphWalker(context, opsets, values).lower_graph(model.graph)

    outputs = [values.get(output.name) for output in model.graph.output]
    views = [view for view in outputs if isinstance(view, View)]
    if not views or len(views) != len(outputs):
        raise InputError("the network has an output that does not depend on its input")
    context.layer_name = "output"
    orders = [
        context.get_cheapest_order(view) if view.ndim == 4 else tuple(range(view.ndim)) for view in views
    ]
    graph = context.builder.finish(*map(context.materialize, views, orders, strict=True))
    for node in graph.nodes:
        # Concat and Pad also copy values, but add others that the first input's qparams do not describe.
        copies_input = node.operator.copies_values and not isinstance(node.operator, ops.Concat | ops.Pad)
        if copies_input and node.inputs[0] in context.qparams:
            context.qparams.setdefault(node.name, context.qparams[node.inputs[0]])
    graph, names = canonicalize(graph, context.preferred_names)
    qparams = {names[name]: pair for name, pair in context.qparams.items() if name in names}
    return LoweredModel(graph, input_spec, orders, qparams)


class _GraphWalker:
    def __init__(self, context: Context, opsets: dict[str, int], values: dict[str, Any]) -> None:
        self.context, self.opsets, self.values = context, opsets, values
        self.activations = ActivationMatcher(context)

    def lower_graph(self, graph: onnx.GraphProto) -> None:
        limits.check_limit("the number of ONNX nodes", len(graph.node), 16 * limits.MAX_LAYER_COUNT)
        self.values.update((tensor.name, numpy_helper.to_array(tensor)) for tensor in graph.initializer)
        for proto in graph.node:
            try:
                call = Call(proto, [self.values[name] for name in proto.input], self.opsets)
                self.context.layer_name = call.name
                results = zip(proto.output, self._lower_call(call), strict=False)
                self.values.update((name, value) for name, value in results if name)
            except MALFORMED_MODEL_ERRORS as error:
                cause = f"missing {error}" if isinstance(error, KeyError) else str(error).strip()
                raise InputError(f"cannot import layer {proto.name!r} ({proto.op_type}): {cause}") from None

    def _lower_call(self, call: Call) -> list[Any]:
        if call.kind == "If" and not call.views:
            branch = call.attributes["then_branch" if call.inputs[0].item() else "else_branch"]
            self.lower_graph(branch)
            return [self.values[output.name] for output in branch.output]
        if integer.is_integer_operator(call):
            float_call, qparams = integer.convert_to_float(call)
            outputs = self._lower_call(float_call)
            if not qparams:
                return outputs
            return self._lower_call(integer.replace_op_type(call, "QuantizeLinear", outputs + qparams))
        results = self._lower_operator(call)
        if call.views and isinstance(results[0], View):
            results[0] = self.activations.simplify(call, results[0])
        return results

    def _lower_operator(self, call: Call) -> list[Any]:
        if rule := find_rule(call):
            with suppress(NoEquivalentError):
                result = rule(self.context, call)
                return result if isinstance(result, list) else [result]
        return self._lower_as_foreign(call) if call.views else call.evaluate(call.inputs)

    def _lower_as_foreign(self, call: Call) -> list[View]:
        arrays = [
            np.ones(value.shape, value.dtype) if isinstance(value, View) else value for value in call.inputs
        ]
        variable_indices = [index for index, value in enumerate(call.inputs) if isinstance(value, View)]
        sources = [self.context.materialize(view, tuple(range(view.ndim))) for view in call.views]
        model, views = call.build_single_node_model(arrays, variable_indices), []
        for index, example in enumerate(call.evaluate(arrays)):
            del model.graph.output[:]
            model.graph.output.append(build_value_info(f"out{index}", example))
            order = range(example.ndim)
            content = np.frombuffer(model.SerializeToString(), np.uint8)
            foreign = ops.Foreign(call.kind, content, get_stored_shape(example.shape, order))
            views.append(
                View.from_order(self.context.add(foreign, *sources), example.shape, order, example.dtype)
            )
        return views
