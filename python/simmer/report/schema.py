"""The typed results of the commands. The field names are the keys of report.json and of `--json`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from simmer.budget import Budget, Cost
from simmer.option_parsers import parse_mean, parse_std, parse_symbol_prefix

type CheckKind = Literal["parity", "budget", "accuracy", "agreement"]


class Record(BaseModel):
    """Rejects unknown keys. A field that was never set is absent from `to_dict`."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, by_alias=True)

    def merge(self, other: Record) -> None:
        """Copy the fields that are set in `other`."""
        for name, value in other:
            if name in other.model_fields_set:
                setattr(self, name, value)


class CostFields(Record):
    flash_bytes: int
    ram_bytes: int
    cycles: int

    @property
    def cost(self) -> Cost:
        return Cost(self.flash_bytes, self.ram_bytes, self.cycles)


class BudgetFields(Record):
    flash_bytes: PositiveInt | None
    ram_bytes: PositiveInt | None
    cycles: PositiveInt | None

    def to_budget(self) -> Budget:
        return Budget(self.flash_bytes, self.ram_bytes, self.cycles)


class Check(Record):
    kind: CheckKind
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str

    @classmethod
    def from_result(cls, kind: CheckKind, name: str, passed: bool, detail: str) -> Self:
        return cls(kind=kind, name=name, status="passed" if passed else "failed", detail=detail)

    @classmethod
    def from_skip(cls, kind: CheckKind, name: str, reason: str) -> Self:
        return cls(kind=kind, name=name, status="skipped", detail=reason)


class Scores(Record):
    """Holds the task's metric on the test split after each stage."""

    teacher: float | None = None
    epoch0: float | None = None
    float32: float | None = Field(default=None, alias="float")
    int8: float | None = None


class Evaluation(Record):
    """Holds the scores, under the name of the task's metric, and the images that they count."""

    accuracy: Scores | None = None
    map50: Scores | None = None
    test_pictures: int = 0
    held_out: bool = True
    excluded_images: int = 0
    confusion: list[list[int]] = []
    """Each row is a true class index, a predicted class index and an image count."""
    chance_accuracy: float | None = None
    balanced_accuracy: float | None = None
    recall_by_class: dict[str, float] = {}
    ap_by_class: dict[str, float] = {}
    map50_method: str | None = None
    warnings: list[str] = []

    @property
    def metric_name(self) -> str:
        return next((name for name, value in self if isinstance(value, Scores)), "accuracy")

    @property
    def scores(self) -> Scores:
        return getattr(self, self.metric_name) or Scores()

    def add_scores(self, metric_name: str, scores: dict[str, float]) -> None:
        """Add the `scores` of earlier stages. A score that is already present is kept."""
        if merged := scores | self.scores.to_dict():
            setattr(self, metric_name, merged)


class ParitySummary(Record):
    samples: int
    inputs: str
    mismatches: int
    first_layer: str | None
    checked: list[str]


class AgreementSummary(Record):
    samples: int
    layer_errors: dict[str, float]
    output_error: float = 0.0
    top1: float | None = None
    decisive_disagreements: int = 0


class BoardSummary(Record):
    port: str
    baud: int
    repeated_frames: int
    cycles: int | None
    most_cycles: int | None
    milliseconds: float | None = None


class FirmwareSummary(CostFields):
    name: Annotated[str, AfterValidator(parse_symbol_prefix)]
    target: str
    macs: int
    costs_measured: bool
    sizes_measured: bool = True
    cycle_model: str
    budget: BudgetFields
    clock_hz: PositiveFloat | None = None
    milliseconds: float | None = None
    parity: ParitySummary
    agreement: AgreementSummary | None = None
    checks: list[Check]


class VerifyResult(Evaluation, FirmwareSummary):
    board: BoardSummary | None = None


class SpectrumSummary(Record):
    reduction: str
    rank: int
    singular_values: list[float]
    energy_kept: float


class ActiveNeurons(Record):
    cut: int
    layer: str
    neurons: int
    active: int
    samples: int


class CandidateSummary(CostFields):
    description: str
    accuracy: float | None = None
    map50: float | None = None
    epochs: float | None = None
    chosen: bool


class SearchSummary(Record):
    budget: BudgetFields
    binds: str | None
    candidates: list[CandidateSummary]


class TrainingSummary(Record):
    """Holds the `report_fields` of a `TrainingResult`."""

    epochs: float | None = None
    teacher_epochs: float | None = None
    epoch0_seconds: float | None = None
    distillation_seconds: float | None = None
    cut: int | None = None
    reduction: str | None = None
    head: str | None = None
    metric: str | None = None
    float_bytes: dict[Literal["teacher", "premodel", "reduction", "head"], int] = {}
    spectrum: SpectrumSummary | None = None
    active_neurons: list[ActiveNeurons] = []
    search: SearchSummary | None = None
    training_plan: dict[str, int | list[int]] = {}
    stopped_at_deadline: bool = False


class TrainResult(TrainingSummary, Evaluation):
    file: str
    macs: int
    labels: list[str]


class InputSummary(Record):
    shape: list[int]
    scale: float
    zero_point: int
    dtype: str
    mean: Annotated[list[float], AfterValidator(lambda values: list(parse_mean(values)))] | None = None
    std: Annotated[list[float], AfterValidator(lambda values: list(parse_std(values)))] | None = None


class PlannedLayer(Record):
    name: str
    operator: str
    fused: list[str]
    shape: list[int]
    kernel: str
    macs: int
    flash_bytes: int
    cycles: int
    step: int
    calls: int


class ArenaBlock(Record):
    name: str
    kind: str
    offset: int
    bytes: int


class PlanSummary(CostFields):
    arena_bytes: int
    stack_bytes: int
    shared_flash_bytes: int
    layers: list[PlannedLayer]
    arena: list[list[ArenaBlock]]
    """Each item lists the blocks that one step uses."""


class Alternative(CostFields):
    label: str


class Manifest(Record):
    """Holds the keys of report.json that say which files of an output directory Simmer wrote."""

    simmer: str
    files: list[str]


class Report(Manifest, TrainingSummary, Evaluation, FirmwareSummary):
    labels: list[str]
    input: InputSummary
    seed: Annotated[int, Field(ge=0)]
    plan: PlanSummary
    alternatives: list[Alternative]
    model_sha256: str
    data_fingerprint: str | None = None


class InspectedLayer(Record):
    name: str
    operator: str
    shape: list[int]
    parameters: int
    macs: int


class InspectedCosts(Record):
    macs: int = 0
    flash_bytes: int = 0
    ram_bytes: int = 0
    cycles: int = 0
    least_ram_bytes: int = 0


class InspectedCut(InspectedCosts):
    cut: int
    layer: str
    shape: list[int]
    estimated: bool


class InspectedSplit(Record):
    images: int
    boxes: int
    duplicates: int
    origin: Literal["given", "drawn"]
    class_counts: dict[str, int]


class InspectResult(InspectedCosts):
    """Holds the fields of a model, of a dataset (from `task` on), or of both."""

    target: str | None = None
    quantized: bool = False
    input: list[int] = []
    labels: list[str] = []
    parameters: int = 0
    not_on_device: list[str] = []
    layers: list[InspectedLayer] = []
    cuts: list[InspectedCut] = []
    task: str | None = None
    classes: list[str] = []
    splits: dict[str, InspectedSplit] = {}


class Detection(Record):
    label: str
    score: float
    box: list[int]
    """`box` holds the left, top, right and bottom pixel coordinates in the original image."""


class Prediction(Record):
    """Holds a top class, the dequantized `values` of an output that has no classes, or `boxes`."""

    picture: str
    class_index: int | None = Field(default=None, alias="class")
    label: str | None = None
    confidence: float | None = None
    values: list[float] | None = None
    scores: list[int] = []
    boxes: list[Detection] | None = None
    drawing: str | None = None
