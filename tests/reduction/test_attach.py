import copy

import numpy as np
import pytest
import torch

from simmer.errors import InputError
from simmer.graph.cuts import find_legal_cuts, get_cut_node_name
from simmer.quantize import reference
from simmer.quantize.convert import quantize
from simmer.reduction import active, premodel_outputs
from simmer.reduction.attach import attach, attach_placeholder_head
from simmer.reduction.design import Design
from simmer.reduction.premodel_outputs import PremodelOutputs
from simmer.reduction.summary import count_float_bytes
from simmer.training import batches
from simmer.training.inference import build_inference_module, compute_outputs
from support.tiny_teacher import CPU, generate_stripe_dataset, get_trained_teacher


def get_premodel(index=2):
    return get_trained_teacher().extract_prefix(get_cut_node_name(get_trained_teacher(), index))


@pytest.mark.parametrize(
    "design",
    [
        Design("as", (6,), "pce", pool=(2, 2)),
        Design("hosvd", (4,), "pce", pool=(4, 4)),
        Design(None, head="linear", pool=(1, 1)),
    ],
)
def test_attach_fits_pooled_heads_and_matches_placeholder(design):
    data, premodel = generate_stripe_dataset(), get_premodel()
    graph = attach(
        premodel, design, data.train, 4, CPU, get_trained_teacher().extract_suffix(premodel.outputs[0])
    ).graph
    assert (compute_outputs(graph, data.test, CPU).argmax(dim=1).numpy() == data.test.labels).mean() > 0.9
    layers = [
        [(node.name, node.shape) for node in each.nodes]
        for each in (graph, attach_placeholder_head(premodel, design, 4))
    ]
    assert layers[0] == layers[1]


def test_attach_pod_matches_svd_of_all_snapshots(monkeypatch):
    monkeypatch.setitem(batches.INFERENCE_BATCH_VALUES, "cpu", 20_000)
    data, premodel = generate_stripe_dataset(), get_premodel()
    attached = attach(premodel, Design("pod", (5,), "pce"), data.train, 4, CPU)
    values = torch.linalg.svdvals(compute_outputs(premodel, data.train, CPU).flatten(1))
    assert np.allclose(attached.spectrum["singular_values"][:20], values[:20], rtol=0.02)
    z = compute_outputs(attached.graph.extract_prefix("reduction"), data.train, CPU)
    assert z.mean(dim=0).abs().max() < 0.1 and (z.std(dim=0) - 1).abs().max() < 0.05


@pytest.mark.parametrize("disk_bytes, runs", [(1 << 30, 1), (0, 2)])
def test_premodel_outputs_are_equal_with_and_without_cache(monkeypatch, disk_bytes, runs):
    monkeypatch.setattr(premodel_outputs, "MAX_DISK_BYTES", disk_bytes)
    monkeypatch.setitem(batches.INFERENCE_BATCH_VALUES, "cpu", 20_000)
    split, batch_sizes = generate_stripe_dataset().train, []
    outputs = PremodelOutputs(get_premodel(), split, CPU)
    outputs._module.register_forward_hook(lambda _, inputs, __: batch_sizes.append(len(inputs[0])))
    next(iter(outputs))  # An interrupted pass must not be cached.
    batch_sizes.clear()
    first, second = torch.cat(list(outputs)), torch.cat(list(outputs))
    assert torch.equal(first, second) and sum(batch_sizes) == runs * len(split)
    assert torch.allclose(first, compute_outputs(get_premodel(), split, CPU), atol=0.2)


def test_active_neuron_counts_match_dense_eigenvalues(monkeypatch):
    monkeypatch.setattr(active, "COUNT_SKETCH_WIDTH", 200)
    split, cut = generate_stripe_dataset().train, get_cut_node_name(get_trained_teacher(), 1)
    rows = active.count_active_neurons_per_cut(get_trained_teacher(), split, CPU)
    post = build_inference_module(get_trained_teacher().extract_suffix(cut), CPU)
    gradients = active.loss_gradients(
        post, compute_outputs(get_premodel(1), split, CPU), torch.from_numpy(split.labels)
    )
    dense = active.active_neurons(torch.linalg.svdvals(gradients.flatten(1)).square())
    assert [row["cut"] for row in rows] == list(find_legal_cuts(get_trained_teacher()))
    assert rows[0]["active"] == pytest.approx(dense, rel=0.25)
    assert rows[-1]["active"] <= 3  # Four logits have three degrees of freedom.


def test_count_float_bytes_counts_parameters_of_each_part():
    premodel = get_premodel(1)
    sizes = count_float_bytes(
        get_trained_teacher(),
        attach_placeholder_head(premodel, Design("pod", (5,), "fnn", head_width=7), 4),
        premodel.outputs[0],
    )
    counts = {"premodel": 8 * 27 + 8 + 16, "reduction": 288 * 5 + 5, "head": 5 * 7 + 7 + 7 * 4 + 4}
    assert sizes == {"teacher": 4 * (240 + 600 + 900 + 52)} | {key: 4 * n for key, n in counts.items()}


def test_default_ranks_are_clamped_to_shape_and_sample_count():
    assert Design().resolve_ranks((4, 4, 256), 45_000) == (50,) and Design().resolve_ranks(
        (4, 4, 256), 30
    ) == (30,)
    assert Design("hosvd").resolve_ranks((4, 2, 256)) == (3, 2, 35)


@pytest.mark.parametrize(
    "design, shape, cause",
    [
        (Design("pod", (101,)), (8, 8, 8), "above the 100 training images"),
        (Design("as", (13,)), (12,), "above the 12 values"),
        (Design("pod", (4, 2, 2)), (8, 8, 8), "takes one --rank"),
        (Design("hosvd", (4, 2, 5)), (8, 4, 8), "above the 4 columns"),
        (Design("hosvd"), (12,), "not a feature map"),
        (Design("hosvd", (64, 3, 3), "pce"), (8, 8, 64), "at most 512"),
    ],
)
def test_ranks_rejects_invalid_design(design, shape, cause):
    with pytest.raises(InputError, match=cause):
        design.resolve_ranks(shape, sample_count=100)


@pytest.mark.parametrize("head", ["fnn", "pce"])
@pytest.mark.parametrize("reduction", ["pod", "as", None])
def test_int8_head_is_accurate_with_dead_channels(reduction, head):
    data, premodel = generate_stripe_dataset(), copy.deepcopy(get_premodel(3))
    premodel["batchnorm_3"].operator.bias[::4] = -100
    graph = attach(
        premodel,
        Design(reduction, (12,), head),
        data.train,
        4,
        CPU,
        get_trained_teacher().extract_suffix(premodel.outputs[0]),
    ).graph
    images = data.test.pictures(slice(None))
    scores = reference.run(quantize(graph, [images]), images)[graph.outputs[0]]
    assert (scores.argmax(axis=1) == data.test.labels).mean() > 0.9
