"""Lowering of PyTorch operators, compared with PyTorch."""

import numpy as np
import pytest
import torch
from timm.layers import Conv2dSame
from timm.layers.pool2d_same import MaxPool2dSame
from torch import nn
from torch.nn import functional

from simmer.errors import InputError
from simmer.export.onnx import export_onnx
from simmer.graph.cuts import find_legal_cuts, get_cut_node_name
from simmer.graph.passes.resize_input import resize_input
from simmer.nn.graph_module import GraphModule
from simmer.nn.onnx_utils import open_session
from support.torch_networks import (
    Lambda,
    assert_graph_matches_module,
    generate_random_images,
    import_graph,
    list_operator_kinds,
    randomize_parameters,
    to_module_input,
)


def make_conv(inputs=3, outputs=6, window=1, **options):
    return nn.Conv2d(inputs, outputs, window, **options)


def shuffle_channels(source):
    batch, channels, height, width = source.shape
    return source.view(batch, 2, -1, height, width).transpose(1, 2).reshape(batch, channels, height, width)


def squeeze_excite(source, squeeze):
    gate = squeeze(source.mean((2, 3))).sigmoid()
    return source * gate.view(len(source), -1, 1, 1).expand_as(source)


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


DEVICE_CASES = {
    "convolutions": (
        [
            make_conv(3, 4, 3, stride=2, padding=1),
            make_conv(4, 6, (2, 3), groups=2, dilation=(1, 2), padding=(1, 2)),
        ],
        "Conv Conv",
    ),
    "same padding": ([Conv2dSame(3, 4, 3, stride=2), MaxPool2dSame(2, 2)], "Conv MaxPool"),
    "activation modules": (
        [
            make_conv(),
            nn.SiLU(),
            nn.GELU(),
            nn.Hardswish(),
            nn.ELU(0.5),
            nn.LeakyReLU(0.1),
            nn.Softplus(),
            nn.ReLU6(),
        ],
        "Conv silu gelu hard_swish elu leaky_relu softplus clamp",
    ),
    "decomposed activations": (
        [
            make_conv(),
            Lambda(lambda x: x * functional.relu6(x + 3) / 6),
            Lambda(lambda x: x / (1 + torch.exp(-x))),
        ],
        "Conv hard_swish silu",
    ),
    "similar function stays decomposed": ([Lambda(lambda x: x * (1.1 * x).sigmoid())], "Affine sigmoid Mul"),
    "prelu": ([make_conv(), nn.PReLU(6)], "Conv clamp Affine Affine Add"),
    "squeeze and excite": (
        [make_conv(), Lambda(squeeze_excite, nn.Linear(6, 6))],
        "Conv Mean Linear sigmoid Reshape Mul",
    ),
    "channel shuffle": (
        [make_conv(), Lambda(lambda x: torch.cat(shuffle_channels(x).chunk(2, 1)[::-1], 1))],
        "Conv Reshape Transpose Reshape Slice Slice Concat",
    ),
    "subsampled shortcut": (
        [
            Lambda(
                lambda x, c: c(x) - functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 2)), make_conv(stride=2)
            )
        ],
        "Conv Slice Pad Affine Add",
    ),
    "ceil mode": (
        [
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        ],
        "MaxPool AveragePool MaxPool",
    ),
    "count_include_pad": (
        [nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 1, 1, count_include_pad=False)],
        "Pad AveragePool AveragePool",
    ),
    "global max pool": ([make_conv(), nn.AdaptiveMaxPool2d(1), nn.Flatten()], "Conv MaxPool Reshape"),
    "flatten order": (
        [make_conv(3, 5, (5, 7)), nn.Flatten(), nn.Dropout(), nn.Linear(3 * 2 * 5, 4), nn.BatchNorm1d(4)],
        "Conv Reshape Linear BatchNorm",
    ),
    "channel attention in one dimension": (
        [
            Lambda(
                lambda x, c: x * c(x.mean((2, 3))[:, None]).view(-1, 3, 1, 1), nn.Conv1d(1, 1, 3, padding=1)
            )
        ],
        "Mean Reshape Conv Reshape Mul",
    ),
}


@pytest.mark.parametrize("name", DEVICE_CASES)
def test_module_lowers_to_device_operators(name):
    layers, expected = DEVICE_CASES[name]
    module = randomize_parameters(nn.Sequential(*layers))
    graph = import_graph(module, (7, 8))
    assert list_operator_kinds(graph) == expected.split()
    assert_graph_matches_module(graph, module)


def test_tanh_approximation_lowers_to_gelu():
    assert list_operator_kinds(import_graph(Lambda(tanh_gelu))) == ["gelu"]


@pytest.mark.parametrize(
    "module", [nn.AdaptiveAvgPool2d((4, 2)), nn.AdaptiveAvgPool2d((3, 11)), nn.AdaptiveMaxPool2d((3, 5))]
)
def test_adaptive_pools_lower_without_foreign_operators(module):
    graph = import_graph(module)
    assert set(list_operator_kinds(graph)) <= {"AveragePool", "MaxPool", "Slice", "Concat"}
    assert_graph_matches_module(graph, module)


@pytest.mark.parametrize("size", [(8, 8), (1, 1)])
def test_resize_input_preserves_shuffles_slices_and_global_pools(size):
    shortcut = Lambda(lambda x, c: c(x) * shuffle_channels(x)[:, :, ::2, ::2], make_conv(6, 6, stride=2))
    module = randomize_parameters(
        nn.Sequential(make_conv(), shortcut, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 2))
    )
    assert_graph_matches_module(resize_input(import_graph(module, size), (11, 14)), module)


@pytest.mark.parametrize(
    ("pool", "size"),
    [
        (nn.AdaptiveMaxPool2d(1), (4, 4)),
        (Lambda(lambda x: x.amax((2, 3))), (1, 1)),
        (Lambda(lambda x: nn.functional.max_pool2d(x, x.shape[2:])), (3, 4)),
        (nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)), (2, 2)),
    ],
)
def test_only_a_global_max_pool_grows_with_the_input(pool, size):
    module = randomize_parameters(nn.Sequential(make_conv(), pool, nn.Flatten(), nn.Linear(6, 2)))
    assert_graph_matches_module(resize_input(import_graph(module, size), (11, 14)), module)


def to_tokens(source):
    return source.flatten(2).transpose(1, 2)


FOREIGN_CASES = {
    "LSTM": Lambda(
        lambda x, rnn: rnn(to_tokens(x))[0][:, -1], nn.LSTM(6, 4, batch_first=True, bidirectional=True)
    ),
    "GRU": Lambda(lambda x, rnn: rnn(to_tokens(x))[1][0], nn.GRU(6, 4, batch_first=True)),
    "LayerNormalization": Lambda(
        lambda x, block: block(to_tokens(x)).mean(1), nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)
    ),
    "InstanceNormalization": nn.Sequential(nn.GroupNorm(2, 6), nn.ConvTranspose2d(6, 2, 2, 2)),
    "Resize": nn.Sequential(
        nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1), nn.Upsample(5, mode="bilinear")
    ),
}


@pytest.mark.parametrize("kind", FOREIGN_CASES)
def test_foreign_operators_run_with_gradients_and_are_rejected_only_before_the_cut(kind):
    tail = nn.Sequential(nn.Flatten(), nn.LazyLinear(3), nn.Linear(3, 2))
    module = nn.Sequential(make_conv(stride=2), nn.Tanh(), FOREIGN_CASES[kind], tail)
    module(torch.zeros(1, 3, 4, 6))
    graph = import_graph(randomize_parameters(module), (4, 6))
    assert_graph_matches_module(graph, module)

    images = generate_random_images(graph.input.shape).float().requires_grad_()
    expected = module(to_module_input(images))
    gradients = [
        torch.autograd.grad(output.square().sum(), images)[0] * 255
        for output in (GraphModule(graph)(images), expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-4)
    (exported,) = open_session(export_onnx(graph)).run(None, {"input": images.detach().numpy()})
    np.testing.assert_allclose(exported, expected.detach(), atol=1e-4)

    assert kind in list_operator_kinds(graph)
    assert get_cut_node_name(graph, 1) == find_legal_cuts(graph)[1] == "1"
    before_last = sum(name in ("Conv", "Linear") for name in list_operator_kinds(graph)) - 1
    assert before_last not in find_legal_cuts(graph)
    first = next(node for node in graph.nodes if type(node.operator).__name__ == "Foreign")
    with pytest.raises(InputError, match=rf"layer '2\..*operator {first.operator.kind}"):
        get_cut_node_name(graph, before_last)


def test_operator_without_gradient_raises_only_in_backward():
    module = randomize_parameters(nn.Sequential(make_conv(), Lambda(lambda x: x.cumsum(1)), nn.Flatten()))
    graph = import_graph(module)
    assert_graph_matches_module(graph, module)
    with pytest.raises(InputError, match=r"gradients through layer '1' \(CumSum\)"):
        GraphModule(graph)(generate_random_images(graph.input.shape)).sum().backward()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot export.*must not branch"),
        (lambda x: functional.dropout(x, 0.5), "not what PyTorch computes.*F.dropout"),
    ],
)
def test_data_dependent_or_random_forward_is_rejected(function, message):
    with pytest.raises(InputError, match=message):
        import_graph(Lambda(function))
