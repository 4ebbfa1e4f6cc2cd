"""Evaluate a row filter such as `age >= 18 and site != "pilot"`, without executing it as code."""

import ast
import operator
from functools import reduce
from typing import Any

import pandas as pd

from analysis.core import columns, validation

_OPERATORS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
}
_SYNTAX = (
    "Compare columns with ==, !=, <, <=, >, >=, in or not in, and combine with and, or, not. "
    "Put text in quotes and names with spaces in backticks: age >= 18 and `test site` != 'pilot'."
)


def filter_rows(data: pd.DataFrame, where: str, notice: list[str]) -> pd.DataFrame:
    """Keep the rows in which `where` is true. A comparison with a missing value is not true."""
    validation.check_type("where", where, str, "text such as 'age >= 18'")
    try:
        is_kept = _evaluate(columns.parse_expression(where), data).fillna(False).to_numpy(bool)
    except (SyntaxError, TypeError, ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).rstrip(".")
        raise ValueError(f"where={where!r} is invalid: {cause}. {_SYNTAX}") from None
    if not is_kept.any():
        raise ValueError(f"where={where!r} keeps no row.")
    notice.append(f"The filter {where.strip()} keeps {is_kept.sum():,} of {len(data):,} rows.")
    return data[is_kept].reset_index(drop=True)


def _evaluate(node: ast.expr, data: pd.DataFrame) -> pd.Series:
    """Return nullable booleans, so that and, or and not follow three-valued logic."""
    match node:
        case ast.BoolOp(op=op, values=values):
            return reduce(_OPERATORS[type(op)], (_evaluate(value, data) for value in values))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return ~_evaluate(operand, data)
        case ast.Compare(left=left, ops=ops, comparators=others):
            operands = [_get_operand(operand, data) for operand in (left, *others)]
            results = map(_compare, operands[:-1], ops, operands[1:], strict=True)
            return reduce(operator.and_, results)
    raise SyntaxError(f"{ast.unparse(node)} is not a comparison")


def _get_operand(node: ast.expr, data: pd.DataFrame) -> Any:
    if (name := columns.get_dotted_name(node)) is not None:
        return columns.get_column(data, name)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise SyntaxError(f"{ast.unparse(node)} is neither a column nor a value") from None


def _compare(left: Any, op: ast.cmpop, right: Any) -> pd.Series:
    if isinstance(op, ast.NotEq | ast.NotIn):
        return ~_compare(left, ast.Eq() if isinstance(op, ast.NotEq) else ast.In(), right)
    if isinstance(op, ast.In) and isinstance(right, list | tuple | set) and right:
        return reduce(operator.or_, (_compare(left, ast.Eq(), value) for value in right))
    column, other = (left, right) if isinstance(left, pd.Series) else (right, left)
    is_value = isinstance(other, pd.Series | str | int | float)
    if type(op) not in _OPERATORS or not isinstance(column, pd.Series) or not is_value:
        raise SyntaxError("each comparison needs a column, and a number, a text or a column")
    if isinstance(other, int | float) and column.dtype.kind not in "biuf":
        column = pd.Series(columns.to_floats(column))
    pair = (column, other) if isinstance(left, pd.Series) else (other, column)
    result = _OPERATORS[type(op)](*pair).astype("boolean")
    # With a misspelt label, != would keep every row in silence.
    if isinstance(other, str) and isinstance(op, ast.Eq) and not result.any():
        suggestion = validation.suggest_names(other, column.dropna().unique()[:1000])
        raise ValueError(f"column {column.name!r} never equals {other!r}. {suggestion}")
    return result.mask(column.isna() | pd.isna(other))
