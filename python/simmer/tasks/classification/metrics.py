"""A classifier's confusion matrix, and the checks on it."""

from collections import Counter
from collections.abc import Sequence

from simmer.report.schema import Check
from simmer.tasks.accuracy_checks import CHANCE_CHECK, is_near_chance, is_significantly_low, make_chance_check

MIN_CLASS_IMAGE_COUNT = 20
"""A class with fewer test images may go unpredicted by chance."""
MAX_UNPREDICTED_CLASS_FRACTION = 0.1
_LISTED_CLASS_COUNT = 5


class ConfusionMatrix:
    """Holds the statistics of `rows` of (true class index, predicted class index, image count)."""

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        self.image_counts: Counter[int] = Counter()
        for actual, _, count in rows:
            self.image_counts[actual] += count
        correct_counts = Counter({actual: count for actual, predicted, count in rows if actual == predicted})
        self.predicted_classes = {predicted for _, predicted, _ in rows}
        self.recalls = {index: correct_counts[index] / count for index, count in self.image_counts.items()}
        self.accuracy = correct_counts.total() / self.image_counts.total()
        self.chance_accuracy = max(self.image_counts.values()) / self.image_counts.total()
        self.balanced_accuracy = sum(self.recalls.values()) / len(self.recalls)


def check_above_chance(matrix: ConfusionMatrix) -> Check:
    """Fail unless accuracy or balanced accuracy is above its own chance level."""
    counts, class_count = matrix.image_counts, len(matrix.image_counts)
    if class_count == 1:
        return Check.from_skip("accuracy", CHANCE_CHECK, "all test images are of one class")
    is_low = is_near_chance(matrix.accuracy, matrix.chance_accuracy)
    is_low &= is_near_chance(matrix.balanced_accuracy, 1 / class_count)
    # Balanced accuracy has the variance of plain accuracy on this many images.
    effective_count = class_count**2 / sum(1 / count for count in counts.values())
    is_significant = is_significantly_low(matrix.balanced_accuracy, 1 / class_count, effective_count)
    detail = (
        f"accuracy {matrix.accuracy:.1%} (largest class {matrix.chance_accuracy:.1%}), balanced accuracy "
        f"{matrix.balanced_accuracy:.1%} (chance {1 / class_count:.1%}) on {counts.total()} images"
    )
    if len(matrix.predicted_classes) == 1:
        (predicted,) = matrix.predicted_classes
        is_significant |= is_significantly_low(0, 1 / class_count, counts.total() - counts[predicted])
        detail += ", all predicted as one class"
    return make_chance_check(is_low, is_significant, detail)


def check_class_coverage(matrix: ConfusionMatrix, labels: Sequence[str]) -> Check:
    name, unpredicted = "class coverage", sorted(matrix.image_counts.keys() - matrix.predicted_classes)
    if not unpredicted:
        return Check.from_result("accuracy", name, True, "every class in the test split is predicted")
    class_names = ", ".join(repr(labels[index]) for index in unpredicted[:_LISTED_CLASS_COUNT])
    detail = f"{len(unpredicted)} of {len(matrix.image_counts)} classes never predicted: {class_names}"
    if len(unpredicted) > _LISTED_CLASS_COUNT:
        detail += ", ..."
    significant_count = sum(matrix.image_counts[index] >= MIN_CLASS_IMAGE_COUNT for index in unpredicted)
    if not significant_count:
        return Check.from_skip("accuracy", name, f"{detail}; too few test images of each to decide")
    passed = significant_count <= MAX_UNPREDICTED_CLASS_FRACTION * len(matrix.image_counts)
    return Check.from_result("accuracy", name, passed, detail)
