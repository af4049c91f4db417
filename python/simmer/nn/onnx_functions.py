"""Torch implementations of host-only ONNX operators, so that gradients pass through a post-model.

Each function takes the node's attributes, then its inputs. The attributes also hold `constants`:
the inputs as arrays, where they are constant.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

type Attributes = dict[str, Any]


def _ignore_attributes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda attrs, *inputs: function(*inputs)


def _make_reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(attrs: Attributes, source: Tensor, axes: Tensor | None = None) -> Tensor:
        dims = attrs.get("axes", range(source.dim())) if axes is None else attrs["constants"][1]
        return function(source, dim=tuple(map(int, dims)), keepdim=bool(attrs.get("keepdims", 1)))

    return run


def _run_layer_norm(attrs: Attributes, source: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    shape = source.shape[attrs.get("axis", -1) :]
    scaled = functional.layer_norm(source, shape, eps=attrs.get("epsilon", 1e-5)) * scale
    return scaled if bias is None else scaled + bias


def _run_group_norm(attrs: Attributes, source: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = source.reshape(len(source), attrs.get("num_groups", source.shape[1]), -1)
    normalized = functional.layer_norm(groups, groups.shape[-1:], eps=attrs.get("epsilon", 1e-5))
    result = normalized.reshape(len(source), len(scale), -1) * scale[:, None] + bias[:, None]
    return result.reshape(source.shape)


def _run_gemm(attrs: Attributes, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (left.T if attrs.get("transA") else left) @ (right.T if attrs.get("transB") else right)
    return product * attrs.get("alpha", 1) + (0 if bias is None else bias * attrs.get("beta", 1))


def _run_resize(attrs: Attributes, source: Tensor, *_: Tensor | None) -> Tensor:
    scales, sizes = (attrs["constants"] + [None])[2:4]
    return functional.interpolate(
        source,
        size=None if sizes is None else sizes[-2:].tolist(),
        scale_factor=scales[-2:].tolist() if sizes is None else None,
        mode="bicubic" if attrs["mode"] == "cubic" else "bilinear",
        align_corners=attrs.get("coordinate_transformation_mode") == "align_corners",
    )


def _run_conv_transpose(
    attrs: Attributes, source: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    return functional.conv_transpose2d(
        source,
        weight,
        bias,
        attrs.get("strides", 1),
        attrs.get("pads", [0, 0])[:2],
        attrs.get("output_padding", 0),
        attrs.get("group", 1),
        attrs.get("dilations", 1),
    )


def _step_lstm(x_gates: Tensor, h_gates: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    input_gate, output_gate, forget_gate, candidate = (x_gates + h_gates).chunk(4, -1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def _step_gru(x_gates: Tensor, h_gates: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    update, reset, _ = (x_gates + h_gates).sigmoid().chunk(3, -1)
    candidate = (x_gates.chunk(3, -1)[2] + reset * h_gates.chunk(3, -1)[2]).tanh()
    return ((1 - update) * candidate + update * hidden,)


def _make_recurrent(step: Callable[..., tuple[Tensor, ...]], state_count: int) -> Callable[..., Any]:
    def run(attrs: Attributes, sequence: Tensor, weight: Tensor, hidden_weight: Tensor, *rest: Any) -> Any:
        bias, _, *initial = (*rest, *[None] * 4)[: 2 + state_count]
        outputs, final_states = [], []
        for direction in range(len(weight)):
            biases = (None, None) if bias is None else bias[direction].chunk(2)
            zeros = sequence.new_zeros(sequence.shape[1], hidden_weight.shape[2])
            state = tuple(zeros if start is None else start[direction] for start in initial)
            x_gates = functional.linear(sequence, weight[direction], biases[0])
            is_reversed = direction == 1 or attrs.get("direction") == "reverse"
            history = []
            for row in x_gates.flip(0) if is_reversed else x_gates:
                state = step(row, functional.linear(state[0], hidden_weight[direction], biases[1]), *state)
                history.append(state[0])
            outputs.append(torch.stack(history[::-1] if is_reversed else history))
            final_states.append(state)
        return torch.stack(outputs, 1), *(torch.stack(parts) for parts in zip(*final_states, strict=True))

    return run


_SAME_NAME_IN_TORCH = (
    *("Add", "Sub", "Mul", "Div", "Pow", "MatMul", "Neg", "Abs", "Sign", "Reciprocal", "Sqrt", "Exp", "Log"),
    *("Erf", "Sin", "Cos", "Floor", "Ceil", "Round", "Greater", "Less", "Where", "IsNaN", "IsInf"),
)

FUNCTIONS: dict[str, Any] = {
    "Equal": _ignore_attributes(torch.eq),
    "Not": _ignore_attributes(torch.logical_not),
    "Selu": _ignore_attributes(functional.selu),
    "Mish": _ignore_attributes(functional.mish),
    "Softsign": _ignore_attributes(functional.softsign),
    "Celu": lambda attrs, source: functional.celu(source, attrs.get("alpha", 1.0)),
    "Max": lambda attrs, *inputs: reduce(torch.maximum, inputs),
    "Min": lambda attrs, *inputs: reduce(torch.minimum, inputs),
    "Concat": lambda attrs, *inputs: torch.cat(inputs, attrs["axis"]),
    "Einsum": lambda attrs, *inputs: torch.einsum(attrs["equation"], *inputs),
    "LogSoftmax": lambda attrs, source: source.log_softmax(attrs.get("axis", -1)),
    "LpNormalization": lambda attrs, source: functional.normalize(
        source, attrs.get("p", 2), attrs.get("axis", -1)
    ),
    "LRN": lambda attrs, source: functional.local_response_norm(
        source,
        attrs["size"],
        attrs.get("alpha", 1e-4),
        attrs.get("beta", 0.75),
        attrs.get("bias", 1),
    ),
    "ReduceMean": _make_reduction(torch.mean),
    "ReduceSum": _make_reduction(torch.sum),
    "ReduceMax": _make_reduction(torch.amax),
    "ReduceMin": _make_reduction(torch.amin),
    "ReduceL2": _make_reduction(torch.linalg.vector_norm),
    "ReduceLogSumExp": _make_reduction(torch.logsumexp),
    "LayerNormalization": _run_layer_norm,
    "InstanceNormalization": _run_group_norm,
    "GroupNormalization": _run_group_norm,
    "Gemm": _run_gemm,
    "Resize": _run_resize,
    "ConvTranspose": _run_conv_transpose,
    "LSTM": _make_recurrent(_step_lstm, state_count=2),
    "GRU": _make_recurrent(_step_gru, state_count=1),
    "RNN": _make_recurrent(lambda x_gates, h_gates, hidden: ((x_gates + h_gates).tanh(),), state_count=1),
}
FUNCTIONS.update((name, _ignore_attributes(getattr(torch, name.lower()))) for name in _SAME_NAME_IN_TORCH)
