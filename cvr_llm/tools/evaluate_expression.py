"""The `evaluate_expression` tool: decimal arithmetic on a syntax tree, with no code execution.

Artifact: `value` holds the result.
"""

import ast
import operator
from collections.abc import Callable
from decimal import Decimal
from statistics import mean, median

from cvr_llm.errors import InputError
from cvr_llm.tools.context import ToolResult, agent_tool

_MAX_CHARACTERS = 2000
_MAX_PLAIN_DIGITS = 30  # A larger or smaller result is printed with an exponent.
_OPERATORS: dict[type[ast.AST], Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "sqrt": Decimal.sqrt,
    "round": lambda value, digits=0: round(value, int(digits)),
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values, Decimal(0)),
    "mean": lambda *values: mean(values),
    "median": lambda *values: median(values),
}


@agent_tool
def evaluate_expression(expression: str) -> ToolResult:
    """Calculate exactly, with + - * / ** and abs, sqrt, round, min, max, sum, mean and median.

    Args:
        expression: Such as "(12.5 + 7) / max(3, 4)". Write no units or thousands separators.
    """
    if len(expression) > _MAX_CHARACTERS:
        raise InputError(
            f"The expression has {len(expression)} characters: expected at most {_MAX_CHARACTERS}."
        )
    try:
        value = _evaluate_node(ast.parse(expression.strip(), mode="eval").body).normalize()
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(
            f'Invalid expression "{expression}": expected numbers, + - * / ** and'
            f" {', '.join(_FUNCTIONS)}."
        ) from error
    except ArithmeticError as error:
        raise InputError(f'"{expression}" is undefined or too large.') from error
    text = f"{value:f}" if abs(value.adjusted()) < _MAX_PLAIN_DIGITS else str(value)
    return text, {"value": float(value)}


def _evaluate_node(node: ast.expr) -> Decimal:
    match node:
        case ast.Constant(number) if type(number) in (int, float):
            value = Decimal(str(number))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate_node(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate_node(left), _evaluate_node(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_evaluate_node, arguments))
        case _:
            raise ValueError(f"Unsupported syntax: {type(node).__name__}")
    if not abs(float(value)) < float("inf") or (value and not float(value)):
        raise OverflowError  # Outside the range of a float, which bounds the time of `mean`.
    return value
