"""Evaluate one factor of a formula, such as `age` or `np.log(pay)`, to numbers or levels."""

import ast
import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from analysis.core import columns
from analysis.core.validation import format_values

# formulaic's exp10 computes x ** 10.
_FUNCTIONS = TRANSFORMS | {"sqrt": np.sqrt, "log1p": np.log1p, "exp10": lambda x: 10.0**x}
# Besides NumPy's ufuncs: the functions and attributes whose value in a row depends on that row
# alone, or on state that formulaic keeps from the fit.
_ROW_WISE_NAMES = {*_FUNCTIONS, "abs", "round", "where", "select", "clip", "digitize", "interp"}
_ROW_WISE_NAMES |= {"astype", "isin", "between", "map", "replace", "eq", "ne", "lt", "le", "gt"}
_ROW_WISE_NAMES |= {"ge", "iloc", "dt", "str", "values", "to_numpy"}
_ROW_WISE_NAMES |= {"asarray", "array", "column_stack"}
_NUMBER_OR_DATE = r"[-+]?[\d.,]*\d([eE][-+]?\d+)?|\d{1,4}[-/.]\w{1,9}[-/.]\d{2,4}([ T].*)?"
_NUMBER_WITH_UNIT = r"[-+]?\d[\d.,]* ?\D+"
_MAX_LEVELS_WITH_UNIT = 10  # "10 mg" and "20 mg" are levels; more such values are measurements


@dataclass(frozen=True)
class CompiledFactor:
    """A factor's expression, with the column `variables[i]` renamed to `_i`."""

    name: str
    code: str
    variables: tuple[str, ...]

    @property
    def is_column(self) -> bool:
        """Whether the factor is one column as it is, or inside C()."""
        return self.code in ("_0", "C(_0)") or self.code.startswith("C(_0,")

    @property
    def uses_text(self) -> bool:
        """Whether numbers that are stored as text must stay text."""
        return self.code != "_0" and (self.is_column or "'" in self.code or ".str" in self.code)

    def evaluate(self, data: pd.DataFrame, state: dict[str, Any]) -> Any:
        """Return floats, or a categorical Series; either may be wrapped in FactorValues.

        The first call fills `state` with what later calls on new data must reuse.
        """
        is_first_call = self.name not in state
        own_state = state.setdefault(self.name, {})
        if self.code == "_0":
            values = data[self.name]
            if is_first_call:
                own_state["is_numeric"] = not _is_factor_column(values)
            return columns.to_floats(values) if own_state["is_numeric"] else _to_levels(values)
        namespace = _FUNCTIONS | {"_freeze": _freeze, "_row_count": len(data)}
        for index, name in enumerate(self.variables):
            namespace[f"_{index}"] = _to_operand(data[name], self.uses_text)
        try:
            with np.errstate(all="ignore"):
                result = stateful_eval(self.code, namespace, None, own_state, None)
        except Exception as error:  # the expression is the user's code
            hint = " Write NumPy's functions as np.name(x), and a factor as C(x)."
            cause = f"{str(error).rstrip('.')}.{hint if isinstance(error, NameError) else ''}"
            raise ValueError(f"The term {self.name} cannot be evaluated: {cause}") from None
        metadata = getattr(result, "__formulaic_metadata__", None)
        values = result if metadata is None else result.__wrapped__
        if isinstance(values, dict) or np.ndim(values) == 2:  # the columns of a spline or the like
            return result
        if np.shape(values) != (len(data),):
            raise ValueError(f"The term {self.name} must have one value for each row.")
        values = pd.Series(values, name=self.name)
        if metadata is not None and metadata.kind.value == "categorical":
            levels = _to_levels(values)
            if is_first_call and len(self.variables) == 1 and not self.is_column:
                distinct = _to_levels(data[self.variables[0]]).cat.categories
                if len(distinct) == len(levels.cat.categories):  # it only relabels the column
                    own_state["column_levels"] = distinct.tolist()
            return FactorValues(levels, metadata=metadata)
        if values.dtype.kind in "biuf":
            return values.to_numpy(float, na_value=np.nan)
        values = columns.normalize_dtype(values)
        return _to_levels(values) if values.dtype.kind == "O" else columns.to_floats(values)


def compile_factor(factor: Any, column_names: Iterable[Any]) -> CompiledFactor:
    """Find the columns in one of formulaic's factors, however they are quoted."""
    if factor.eval_method.value == "lookup":
        return CompiledFactor(factor.expr, "_0", (factor.expr,))
    compiler = _Compiler({columns.normalize_name(name) for name in column_names})
    code = ast.unparse(compiler.visit(columns.parse_expression(factor.expr)))
    code = "I(_0)" if code == "_0" else code
    return CompiledFactor(factor.expr, code, tuple(compiler.variables))


class _Compiler(ast.NodeTransformer):
    """Rename the columns, and wrap in `_freeze` each operation on them that is not row-wise."""

    def __init__(self, column_names: set[str]) -> None:
        self.column_names = column_names
        self.variables: list[str] = []

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_function = node.id in _FUNCTIONS or isinstance(getattr(builtins, node.id, None), type)
        is_column = columns.normalize_name(node.id) in self.column_names
        return self._rename(node.id) if is_column or not is_function else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        name = columns.get_dotted_name(node)
        if name and columns.normalize_name(name) in self.column_names:
            return self._rename(name)
        if name and name.partition(".")[0] in ("np", "contr"):
            return node
        node.value = self.visit(node.value)
        return self._wrap(node, node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return self._rename(name)
            case ast.Call(func=ast.Attribute(value=owner) as method):
                is_module = columns.get_dotted_name(owner) in ("np", "contr")
                method.value = owner if is_module else self.visit(owner)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return self._wrap(node, node.func)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        return self._wrap(node, ast.Attribute(node.value, "__getitem__"))

    def _rename(self, name: str) -> ast.expr:
        if name not in self.variables:
            self.variables.append(name)
        return ast.Name(f"_{self.variables.index(name)}")

    def _wrap(self, node: ast.expr, operation: ast.expr) -> ast.expr:
        name = getattr(operation, "attr", None) or getattr(operation, "id", "")
        owner = getattr(getattr(operation, "value", None), "attr", None)
        is_row_wise = name in _ROW_WISE_NAMES or isinstance(getattr(np, name, None), np.ufunc)
        has_column = any(getattr(child, "id", "").startswith("_") for child in ast.walk(node))
        if is_row_wise or owner in ("dt", "str") or not has_column:
            return node
        return ast.Call(ast.Name("_freeze"), [node, ast.Name("_row_count")])


@stateful_transform
def _freeze(value: Any, row_count: int, _state: dict[str, Any]) -> Any:
    """Keep the fitted value of a statistic such as x.median(). Refuse one such as x.rank()."""
    if not _state:
        is_short = isinstance(value, np.ndarray | pd.Series) and value.size < row_count
        _state["value"] = value if pd.api.types.is_scalar(value) or is_short else None
        return value
    if _state["value"] is None:
        raise ValueError("it depends on the other rows, so new data would change it. Add a column")
    return _state["value"]


def _to_operand(values: pd.Series, uses_text: bool) -> pd.Series:
    """Convert numbers to floats, since powers of integers overflow silently."""
    if values.dtype.kind == "b":
        return values.astype(bool)
    if values.dtype.kind in "iuf":
        return values if uses_text and values.abs().max() > 2**53 else values.astype(float)
    return values if uses_text else convert_numerals(values)


def convert_numerals(values: pd.Series) -> pd.Series:
    """Convert text to floats if all of it is numbers."""
    if values.dtype.kind != "O" or values.dtype == "category":
        return values
    if pd.isna(pd.to_numeric(values.dropna().unique().astype(object), errors="coerce")).any():
        return values
    return pd.Series(columns.to_floats(values), values.index).__finalize__(values)


def _is_factor_column(values: pd.Series) -> bool:
    """Test for labels. Refuse numbers or dates with stray text, which would pass as labels."""
    if values.dtype.kind != "O" or values.dtype == "category":
        return values.dtype == "category"
    levels = pd.Series(values.unique()).astype("str")
    pattern = _NUMBER_OR_DATE + f"|{_NUMBER_WITH_UNIT}" * (len(levels) > _MAX_LEVELS_WITH_UNIT)
    if levels.str.fullmatch(f"({pattern})").mean() <= 0.5:
        return True
    if len(texts := levels[pd.to_numeric(levels, errors="coerce").isna()]):
        raise ValueError(
            f"Column {values.name!r} looks like numbers or dates, but holds the text "
            f"{format_values(texts)}. Correct it, or write C({columns.quote_name(values.name)}) "
            f"for a factor. {columns.get_notice([values], rows=False)}".rstrip()
        )
    return False


def _to_levels(values: pd.Series) -> pd.Series:
    """Convert to a categorical. Whole floats become integers, as formats differ in storing them."""
    levels = values.astype("category").cat.remove_unused_categories().reset_index(drop=True)
    categories = levels.cat.categories
    if categories.dtype.kind == "f" and ((categories % 1 == 0) & (abs(categories) < 2**53)).all():
        return levels.cat.rename_categories(categories.astype(int))
    return levels
