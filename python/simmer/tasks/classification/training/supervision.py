"""The training signal of a classifier: class-balanced batches, augmentation, labels and teacher logits."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from simmer.data.dataset import Dataset
from simmer.data.resize import Size
from simmer.graph import Graph
from simmer.graph.operators import Foreign
from simmer.nn.graph_module import GraphModule
from simmer.pipeline.trainer import get_input_size
from simmer.tasks.classification.training import augmentation
from simmer.tasks.classification.training.augmentation import RANDOM_PARAM_COUNT, Augmentation, mix_up
from simmer.training import distributed
from simmer.training.batches import Batches, Column, make_resident
from simmer.training.devices import autocast
from simmer.training.frozen_stem import FrozenStemModule
from simmer.training.inference import build_inference_module, iterate_shard
from simmer.training.loop import TrainingState, run_training
from simmer.training.schedule import Schedule

LABEL_SMOOTHING = 0.1
TEMPERATURE, DISTILLATION_WEIGHT = 2.0, 0.5
CACHED_STRENGTH = 0.75
FULL_STRENGTH_EPOCHS = 32
"""Augmentation grows stronger with the run up to this length. Longer runs add mixup."""
MAX_BATCH_SIZE = {"cpu": 128, "cuda": 256}
BATCH_PIXELS = {"cpu": 1 << 19, "cuda": 1 << 23}


def choose_batch_size(image_count: int, size: Size, device: torch.device, epochs: float) -> int:
    """Return a power of two that fits in memory and gives some tens of steps in an epoch."""
    # A GPU takes about as long for any small batch, and a run of many `epochs` has enough steps.
    max_size = MAX_BATCH_SIZE[device.type] << (device.type == "cuda" and epochs > FULL_STRENGTH_EPOCHS)
    limit = min(max_size, image_count // 40, BATCH_PIXELS[device.type] // math.prod(size))
    return 1 << (max(16, limit).bit_length() - 1)


class ClassifierSupervision:
    """Trains any number of students, of any input size. `data` has the input size of `teacher`."""

    def __init__(
        self, data: Dataset, device: torch.device, teacher: Graph | None = None, flip: bool = False
    ) -> None:
        self.data, self.device, self.flip = data, device, flip
        self.teacher = build_inference_module(teacher, device) if teacher else None
        self._images: dict[Size, Column] = {}
        self._cached_params: list[Tensor] = []
        self._cached_logits: list[Tensor] = []

    @torch.no_grad()
    def cache_teacher_logits(self, view_count: int) -> None:
        """Run the teacher on `view_count` augmented views of each image, once for all training."""
        train = self.data.train
        augment = Augmentation.from_strength(self.data.size, self.flip, CACHED_STRENGTH)
        while self.teacher and len(self._cached_logits) < view_count:
            generator = torch.Generator().manual_seed(len(self._cached_logits))
            params = torch.rand(len(train), RANDOM_PARAM_COUNT, generator=generator).to(self.device)
            logits, row = [torch.empty(0, device=self.device)], distributed.get_shard_range(len(train)).start
            with autocast(self.device):
                for batch in iterate_shard(train, self.device, "Caching the teacher's logits"):
                    logits.append(self.teacher(augment(batch, params[row : row + len(batch)])).float())
                    row += len(batch)
            self._cached_params.append(params)
            self._cached_logits.append(distributed.all_gather(torch.cat(logits)))

    def train(
        self, module: GraphModule | FrozenStemModule, schedule: Schedule, planned_epochs: float = 0
    ) -> TrainingState:
        """Train the classifier `module` in place. `planned_epochs` selects the batch size as in the plan."""
        size, train = get_input_size(module.graph), self.data.train
        columns = [self._get_images(size), train.labels]
        batch_size = choose_batch_size(len(train), size, self.device, planned_epochs)
        epochs = max(1, schedule.step_count / math.ceil(len(train) / batch_size))
        online_strength = max(0.2, math.log(epochs, FULL_STRENGTH_EPOCHS))
        strength = CACHED_STRENGTH if self._cached_logits else online_strength
        augment = Augmentation.from_strength(self.data.size, self.flip, min(strength, 1))
        if self._cached_logits:
            objective = partial(_compute_cached_loss, augment)
            columns += [torch.stack(self._cached_params, dim=1), torch.stack(self._cached_logits, dim=1)]
        elif self.teacher:
            objective = partial(self._compute_online_loss, augment, strength > 1)
            if size != self.data.size:
                columns.append(self._get_images(self.data.size))
        else:
            objective = partial(_compute_label_loss, augment)
        nodes = (*module.graph.nodes, *(self.teacher.graph.nodes if self.teacher else ()))
        if any(isinstance(node.operator, Foreign) for node in nodes):
            schedule = replace(schedule, capture=False)  # A CUDA graph cannot capture host-only operators.
        batches = Batches(columns, batch_size, self.device, train.labels)
        return run_training(module, objective, batches, schedule)

    def _get_images(self, size: Size) -> Column:
        if size not in self._images:
            self._images[size] = make_resident(self.data.train.resized(size), self.device)
        return self._images[size]

    def _compute_online_loss(
        self,
        augment: Augmentation,
        has_mixup: bool,
        module: nn.Module,
        images: Tensor,
        labels: Tensor,
        teacher_images: Tensor | None = None,
    ) -> Tensor:
        """Show the teacher and the student the same view, each at its own input size."""
        assert self.teacher is not None
        params = torch.rand(len(labels), RANDOM_PARAM_COUNT, device=labels.device)
        views = [augment(batch, params) for batch in (images, teacher_images) if batch is not None]
        if has_mixup:
            fractions = (torch.rand(len(labels), device=labels.device) - 0.5).clamp(min=0)
            views = [mix_up(view, fractions) for view in views]
            classes = torch.arange(len(self.data.classes), device=labels.device)
            labels = mix_up((labels[:, None] == classes).float(), fractions)
        with torch.no_grad(), autocast(self.device):
            targets = self.teacher(views[-1])
        return compute_distillation_loss(module(views[0]), targets, labels)


def compute_distillation_loss(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """Return weight * T^2 * KL(teacher || student) + (1 - weight) * cross-entropy, from batches of logits.

    The divergence is summed over classes and averaged over the batch. `labels` are indices or probabilities.
    """
    soft_student = functional.log_softmax(student.float() / TEMPERATURE, dim=1)
    soft_teacher = functional.log_softmax(teacher.float() / TEMPERATURE, dim=1)
    divergence = functional.kl_div(soft_student, soft_teacher, reduction="batchmean", log_target=True)
    cross_entropy = functional.cross_entropy(student.float(), labels)
    return DISTILLATION_WEIGHT * TEMPERATURE**2 * divergence + (1 - DISTILLATION_WEIGHT) * cross_entropy


def _compute_label_loss(augment: Augmentation, module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    views = augment(images, torch.rand(len(labels), RANDOM_PARAM_COUNT, device=labels.device))
    return functional.cross_entropy(module(views).float(), labels, label_smoothing=LABEL_SMOOTHING)


def _compute_cached_loss(
    augment: Augmentation, module: nn.Module, images: Tensor, labels: Tensor, params: Tensor, logits: Tensor
) -> Tensor:
    count, device = len(labels), labels.device
    view = torch.arange(count, device=device), torch.randint(params.shape[1], (count,), device=device)
    views = augment(images, augmentation.perturb_params(params[view]))
    return compute_distillation_loss(module(views), logits[view], labels)
