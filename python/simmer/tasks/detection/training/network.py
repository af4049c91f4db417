"""A detector as a torch module."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor, nn

from simmer.graph.model import Model
from simmer.nn.graph_module import GraphModule
from simmer.tasks.detection.training.boxes import Predictions, build_prior_boxes
from simmer.training.frozen_stem import FrozenStemModule

ADAPTER_LR_MULTIPLIER = 8.0


class DetectorModule(FrozenStemModule):
    priors: Tensor

    def __init__(self, model: Model, stem_end: str | None = None, body: GraphModule | None = None) -> None:
        super().__init__(model.graph, stem_end, body)
        assert model.decoding is not None
        self.model, self.decoding = model, model.decoding
        self.adapters = nn.ModuleList()
        """The linear layers of feature distillation, which are trained with the detector."""
        self.register_buffer("priors", build_prior_boxes(model.graph, self.decoding), persistent=False)

    def forward(self, images: Tensor) -> Predictions:
        return self.predict(self.stem(images))[0]

    def predict(self, stem_output: Tensor, features: Sequence[str] = ()) -> tuple[Predictions, list[Tensor]]:
        """Return the predictions for `stem_output`, and the feature maps that `features` names."""
        outputs = self.body.graph.outputs
        tensors = self.body.compute_tensors(stem_output, [*outputs, *features])
        predictions = Predictions([tensors[name] for name in outputs], self.priors, self.decoding)
        return predictions, [tensors[name] for name in features]

    def to_model(self) -> Model:
        return replace(self.model, float_graph=self.to_graph())

    def get_lr_multipliers(self, is_new: Callable[[str], bool], factor: float) -> dict[str, float]:
        return super().get_lr_multipliers(is_new, factor) | {"adapters.": ADAPTER_LR_MULTIPLIER}
