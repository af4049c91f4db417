"""Recognition of activations that a model decomposes into several elementwise operators.

SiLU is `x * sigmoid(x)`, hard-swish may be `x * relu6(x + 3) / 6`, and GELU has five or nine operators. Each
chain of elementwise operators is evaluated on probe values and compared with the graph's activations.
"""

from itertools import product

import numpy as np
import torch

from simmer.graph import operators as ops
from simmer.importers.lowering.call import Call
from simmer.importers.lowering.context import Context
from simmer.importers.lowering.views import View
from simmer.nn.layers import Activation

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Exp", "Log", "Erf", "Abs", "Reciprocal"),
    *("Relu", "Clip", "Max", "Min", "Sigmoid", "HardSigmoid", "Tanh", "Softplus", "Where", "Greater", "Less"),
}
_PROBE_TAIL = np.geomspace(12, 1e4, 16)
_PROBE = np.concatenate([-_PROBE_TAIL, np.linspace(-12, 12, 481), _PROBE_TAIL]).astype(np.float32)
_MAX_CHAIN_LENGTH = 12
_TOLERANCE = 5e-4
"""The largest difference between GELU and its tanh approximation."""

_ACTIVATION_CURVES = [
    (activation, Activation(activation)(torch.from_numpy(_PROBE)).numpy())
    for activation in (
        ops.Activation("silu"),
        ops.Activation("gelu"),
        ops.Activation("hard_swish"),
        ops.Activation("softplus"),
        ops.Activation("hard_sigmoid", 1 / 6),
        ops.Activation("hard_sigmoid", 0.2),
        ops.Activation("clamp", clamp=ops.RELU6),
    )
]


class ActivationMatcher:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._curves: dict[View, dict[View, np.ndarray]] = {}
        """For each tensor, the earlier tensors that alone determine it, and its values at `_PROBE`."""

    def simplify(self, call: Call, result: View) -> View:
        """Return `result`, the output of `call`, or an equivalent activation of an earlier tensor."""
        curves = {} if result in call.views else self._compute_curves(call, result.shape)
        for (origin, curve), (activation, expected) in product(curves.items(), _ACTIVATION_CURVES):
            if [origin] != call.views and np.allclose(curve, expected, rtol=1e-5, atol=_TOLERANCE):
                result = self._context.apply_elementwise(activation, origin)
                break
        self._curves.setdefault(result, curves)
        return result

    def _compute_curves(self, call: Call, shape: ops.Shape) -> dict[View, np.ndarray]:
        constants = [value for value in call.inputs if isinstance(value, np.ndarray)]
        if call.kind not in _ELEMENTWISE or any(constant.size != 1 for constant in constants):
            return {}
        input_curves = {view: self._curves.get(view, {}) | {view: _PROBE} for view in call.views}
        first, *others = input_curves.values()
        common_origins = [origin for origin in first if all(origin in curves for curves in others)]
        origins = [origin for origin in common_origins[-_MAX_CHAIN_LENGTH:] if origin.shape == shape]
        if not origins or any(view.dtype not in (np.float32, np.bool_) for view in call.views):
            return {}
        arrays = [
            np.stack([input_curves[value][origin] for origin in origins]).astype(value.dtype)
            if isinstance(value, View)
            else value
            for value in call.inputs
        ]
        return dict(zip(origins, call.evaluate(arrays)[0].reshape(len(origins), -1), strict=True))
