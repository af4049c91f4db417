import copy
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.nn.graph_module import GraphModule
from support.torch_networks import (
    assert_graph_matches_module,
    generate_random_images,
    import_graph,
    randomize_parameters,
    to_module_input,
)


@pytest.fixture(scope="module")
def native():
    features = (
        nn.Conv2d(3, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 2),
    )
    return randomize_parameters(nn.Sequential(*features, nn.Flatten(), nn.Linear(54, 5), nn.BatchNorm1d(5)))


@pytest.fixture(scope="module")
def graph(native):
    return import_graph(native)


def test_training_matches_the_native_module_and_does_not_modify_the_graph(native, graph):
    images, labels = generate_random_images((8, 8, 3), 5), torch.arange(5)
    graph_module, native_module = GraphModule(graph).train(), copy.deepcopy(native).train()
    for module, batch in ((graph_module, images), (native_module, to_module_input(images))):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.05)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(batch), labels).backward()
            optimizer.step()
    trained = graph_module.to_graph()
    nn.init.zeros_(graph_module["0"].weight)
    assert_graph_matches_module(trained, native_module.eval())
    assert_graph_matches_module(graph, native)


def test_batch_norm_trains_on_one_value_per_channel(graph):
    assert GraphModule(graph).train()(generate_random_images((8, 8, 3), 1)).isfinite().all()


def test_forward_neither_copies_feature_maps_nor_synchronizes(graph):
    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            operations.append(function.__name__.partition(".")[0])
            return function(*arguments, **keywords or {})

    operations, module, images = [], GraphModule(graph), generate_random_images((8, 8, 3)).float()
    with torch.no_grad(), OperationRecorder():
        feature_maps = module.compute_tensors(images, ["1", "3", "4"])
    assert all(tensor.is_contiguous() for tensor in feature_maps.values())
    assert "convolution" in operations
    assert not {"clone", "copy_", "_to_copy", "_local_scalar_dense", "addmm"} & set(operations)


def test_forward_frees_tensors_after_their_last_use(graph):
    module, references, is_alive = GraphModule(graph), [], []
    module["0"].register_forward_hook(lambda _layer, _inputs, output: references.append(weakref.ref(output)))
    module["3"].register_forward_pre_hook(
        lambda _layer, _inputs: is_alive.append(references[0]() is not None)
    )
    with torch.no_grad():
        module(generate_random_images((8, 8, 3)))
    assert is_alive == [False]


def test_wrapped_layer_runs_and_converts_to_a_graph(graph):
    module = GraphModule(graph)
    module["4"] = nn.Sequential(module["4"], nn.ReLU())
    assert module.compute_tensors(generate_random_images((8, 8, 3)), ["4"])["4"].min() == 0
    np.testing.assert_array_equal(module.to_graph()["4"].operator.weight, graph["4"].operator.weight)


def test_polynomial_orders_its_terms_row_by_row():
    builder = GraphBuilder()
    polynomial = ops.Polynomial(np.eye(9, dtype=np.float32), np.ones(9, np.float32))
    graph = builder.finish(builder.add("terms", polynomial, builder.add("z", ops.Input((3,)))))
    assert (GraphModule(graph)(torch.tensor([[2, 3, 5]])) - 1).tolist() == [[2, 3, 5, 4, 6, 10, 9, 15, 25]]


@pytest.mark.parametrize("padding", [0, 1])
def test_strided_pointwise_convolution_with_few_channels_has_correct_gradient(padding):
    builder = GraphBuilder()
    weight, bias = np.ones((8, 1, 1, 3), np.float32), np.zeros(8, np.float32)
    convolution = ops.Conv(weight, bias, stride=(4, 2), padding=((padding, padding),) * 2)
    source = builder.add("input", ops.Input((32, 32, 3)))
    module = GraphModule(builder.finish(builder.add("conv", convolution, source)))
    images = torch.rand(16, 32, 32, 3, generator=torch.Generator().manual_seed(0))
    module(images).sum().backward()
    expected = nn.functional.pad(images, (0, 0, *[padding] * 4))[:, ::4, ::2].sum((0, 1, 2))
    torch.testing.assert_close(module["conv"].weight.grad[0].flatten(), expected, rtol=1e-4, atol=0)
