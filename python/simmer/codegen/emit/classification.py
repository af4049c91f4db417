"""A classifier's postprocessing in the firmware: label strings, the top class and the confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from simmer.budget import Cost
from simmer.codegen import overheads
from simmer.graph import Graph, Node
from simmer.graph.operators import Activation, Requantize, Reshape, Softmax

MAX_CLASS_COUNT = 1 << 16
"""The sum of this many Q15 exponentials fits in 32 bits."""
_UNESCAPED_BYTES = frozenset(range(ord(" "), ord("~") + 1)) - set(b'"\\?')


def estimate_label_cost(labels: Sequence[str]) -> Cost:
    """Return the flash of `labels`. Compilers align each string to 4 bytes."""
    string_bytes = sum(overheads.LABEL_FLASH_BYTES + len(_encode_utf8(label)) // 4 * 4 for label in labels)
    return Cost(string_bytes + overheads.LABEL_FUNCTION_FLASH_BYTES * bool(labels), 0, 0)


def format_string_literal(text: str) -> str:
    """Return `text` as a UTF-8 C literal, with an octal escape for each byte that C could interpret."""
    characters = (chr(byte) if byte in _UNESCAPED_BYTES else f"\\{byte:03o}" for byte in _encode_utf8(text))
    return '"' + "".join(characters) + '"'


def _encode_utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


@dataclass(frozen=True)
class ClassScores:
    """A network's single output, if it has one value for each class."""

    node: Node
    are_probabilities: bool

    @classmethod
    def from_graph(cls, graph: Graph) -> ClassScores | None:
        node = producer = graph[graph.outputs[0]]
        if len(graph.outputs) > 1 or node.size > min(max(node.shape), MAX_CLASS_COUNT):
            return None
        while isinstance(producer.operator, Reshape | Requantize):
            producer = graph[producer.inputs[0]]
        is_sigmoid = isinstance(producer.operator, Activation) and producer.operator.function == "sigmoid"
        return cls(node, is_sigmoid or isinstance(producer.operator, Softmax))

    @property
    def permille_scale_q16(self) -> int:
        """The thousandths of probability per quantization step."""
        return round(min(self.node.qparams.scale, 1 / 16) * 1000 * 65536)

    @property
    def log2_scale_q16(self) -> int:
        """The change in the base-2 exponent of exp(logit) per quantization step."""
        return round(min(self.node.qparams.scale / math.log(2), 32) * 65536)
