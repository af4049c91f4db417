"""The safety margin between a budget and the cost that is planned for an untrained graph."""

from dataclasses import astuple

from simmer.budget import Budget

MARGINS = (0.01, 0.0, 0.02)
"""The fractions of flash, RAM and cycles to reserve, since trained weights can change a kernel's cost."""


def apply_margin(budget: Budget) -> Budget:
    limits = zip(astuple(budget), MARGINS, strict=True)
    return Budget(*(limit and int(limit * (1 - margin)) for limit, margin in limits))
