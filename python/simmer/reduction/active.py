"""Active subspaces: the directions of a layer's output to which the loss is most sensitive."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.nn import functional

from simmer.data.dataset import Split
from simmer.graph import Graph
from simmer.graph.cuts import find_legal_cuts
from simmer.nn.graph_module import GraphModule
from simmer.reduction.sketch import Sketch, Subspace
from simmer.training.batches import get_inference_batch_size, iterate_batches
from simmer.training.devices import autocast
from simmer.training.inference import build_inference_module

EPSILON = 0.05
"""The active neurons account for all but this fraction of the eigenvalues' sum."""
COUNT_SKETCH_WIDTH = 2048


def compute_log_odds_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the sum over samples of log((1 - p) / p), where p is the probability of the true class.

    Its gradient is that of cross-entropy divided by 1 - p. A teacher has p near 1 on most of its training
    images, so their cross-entropy gradients would vanish.
    """
    logits = logits.float()
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return (others.logsumexp(dim=1) - logits.gather(1, labels[:, None])[:, 0]).sum()


def loss_gradients(post: Callable[[Tensor], Tensor], features: Tensor, labels: Tensor) -> Tensor:
    """Return the gradient of the loss for each row of `features`. `post` must be in evaluation mode."""
    features = features.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(compute_log_odds_loss(post(features), labels), features)[0]


def active_subspace(gradients: Iterable[Tensor], rank: int) -> Subspace:
    """Return the `rank` leading eigenvectors of the sum of g g', in one pass over batches of gradients g."""
    return Sketch.from_batches(gradients, rank, shrink=True).compute_subspace(rank)


def active_neurons(eigenvalues: Tensor, epsilon: float = EPSILON) -> int:
    """Return the minimum number of `eigenvalues` that account for 1 - `epsilon` of their sum."""
    cumulative = eigenvalues.clamp(min=0).sort(descending=True).values.cumsum(0)
    return int((cumulative < (1 - epsilon) * cumulative[-1]).sum()) + 1


def count_active_neurons_per_cut(
    teacher: Graph, split: Split, device: torch.device
) -> list[dict[str, int | str]]:
    """Return the active neurons at every legal cut. The number of images in `split` bounds each count."""
    cuts, module = find_legal_cuts(teacher), build_inference_module(teacher, device)
    batch_size, output = get_inference_batch_size(split, device), module.graph.outputs[0]
    gradients: dict[str, list[Tensor]] = {name: [] for name in cuts.values()}
    label_batches = iterate_batches(split.labels, device, batch_size)
    for images, labels in zip(iterate_batches(split, device, batch_size), label_batches, strict=True):
        with autocast(device), capture_outputs(module, gradients) as activations:
            logits = module.compute_tensors(images.float().requires_grad_(), [output])[output]
            rows = torch.autograd.grad(compute_log_odds_loss(logits, labels), list(activations.values()))
        for name, row in zip(activations, rows, strict=True):
            gradients[name].append(_apply_count_sketch(row.flatten(1).float()))
    matrices = {name: torch.cat(parts) for name, parts in gradients.items()}
    counts = {name: active_neurons(torch.linalg.eigvalsh((m @ m.T).double())) for name, m in matrices.items()}
    return [
        {
            "cut": index,
            "layer": name,
            "neurons": teacher[name].size,
            "active": counts[name],
            "samples": len(split),
        }
        for index, name in cuts.items()
    ]


@contextmanager
def capture_outputs(module: GraphModule, names: Iterable[str]) -> Iterator[dict[str, Tensor]]:
    """Record the outputs of `names`. Unlike the views of `module.tensors`, these have gradients."""
    outputs: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for name in names:
            hook = module[name].register_forward_hook(lambda _, __, y, name=name: outputs.update({name: y}))
            hooks.enter_context(hook)
        yield outputs


def _apply_count_sketch(rows: Tensor) -> Tensor:
    """Hash `rows` into `COUNT_SKETCH_WIDTH` columns, which approximately preserves their inner products."""
    if rows.shape[1] <= COUNT_SKETCH_WIDTH:
        return rows
    signs = 2 * torch.randint(2, rows.shape[1:], generator=torch.Generator().manual_seed(0)) - 1
    signed = functional.pad(rows * signs.to(rows), (0, -rows.shape[1] % COUNT_SKETCH_WIDTH))
    return signed.view(len(rows), -1, COUNT_SKETCH_WIDTH).sum(dim=1)
