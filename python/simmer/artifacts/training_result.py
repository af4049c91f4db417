"""The result that training passes to the export. This module does not import torch."""

from dataclasses import dataclass, field
from typing import Any

from simmer.budget import Budget
from simmer.graph.model import Model


@dataclass(frozen=True, eq=False)
class TrainingResult:
    model: Model
    scores: dict[str, float] = field(default_factory=dict)
    """`scores` holds the test split's accuracy or mAP, under the keys teacher, epoch0 and float."""
    report_fields: dict[str, Any] = field(default_factory=dict)
    """`report_fields` holds entries of report.json, which are validated as a `TrainingSummary`."""
    budget: Budget | None = None
    """The model was made for `budget`, which includes the task's default limits."""
