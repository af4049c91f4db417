"""The registry of rules that lower ONNX operators. An operator without a rule becomes `Foreign`."""

from collections.abc import Callable
from typing import Any, Literal

from simmer.importers.lowering.call import Call
from simmer.importers.lowering.context import Context

type Rule = Callable[[Context, Call], Any]
type Operands = Literal["float", "variable", "any"]
"""What a rule accepts: float tensors that depend on the input, those of any dtype, or also constants."""

IMPORT_RULES: dict[str, tuple[Rule, Operands]] = {}


def register_rule[R: Rule](*op_types: str, operands: Operands = "float") -> Callable[[R], R]:
    """Return a decorator that registers a rule for `op_types`. The rule may raise `NoEquivalentError`."""

    def register(rule: R) -> R:
        IMPORT_RULES.update(dict.fromkeys(op_types, (rule, operands)))
        return rule

    return register


def find_rule(call: Call) -> Rule | None:
    is_standard = not call.proto.domain or call.kind in ("QuantizeLinear", "DequantizeLinear")
    if not is_standard or call.kind not in IMPORT_RULES:
        return None
    rule, operands = IMPORT_RULES[call.kind]
    is_accepted = {"any": True, "variable": call.views, "float": call.views and call.has_float_views}
    return rule if is_accepted[operands] else None
