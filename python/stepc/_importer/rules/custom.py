"""The user's own operations, which the step runs by calling back."""

from ..._custom import NUMBERED
from ..._graph import Value
from ..table import Call, rule


@rule("stepc::custom")
def _custom(call: Call, number: int, inputs: list[Value], like: list[Value]) -> list[Value]:
    return call.graph.custom(NUMBERED[number], inputs, like)
