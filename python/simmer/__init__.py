"""Reduce a trained CNN until it fits a microcontroller, and prove that the C agrees with PyTorch."""

from simmer.api import compile, demo, inspect, predict, reduce, train, verify
from simmer.errors import BudgetError, InputError, ParityError, SimmerError

__all__ = [
    "BudgetError",
    "InputError",
    "ParityError",
    "SimmerError",
    "compile",
    "demo",
    "inspect",
    "predict",
    "reduce",
    "train",
    "verify",
]
