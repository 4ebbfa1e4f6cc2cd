"""From the right-hand side of a formula to a checked matrix, and again for new data."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from scipy import sparse

from analysis.core import columns
from analysis.core.columns import QUOTED_PATTERN
from analysis.core.rows import Rows, prepare_rows
from analysis.core.terms import CompiledFactor, compile_factor, convert_numerals
from analysis.core.validation import format_values

MAX_TERMS = 1_000
MAX_MATRIX_CELLS = 200_000_000  # 1.6 GB of float64, such as 10 terms on the most rows allowed
_MIN_SPARSITY = 8  # columns for each nonzero in a row; below this, dense products are faster
_MIN_SPARSE_ROWS = 50  # below this, SciPy's overhead exceeds the cost of a dense product
_MIN_CHOLESKY_PIVOT = 1e-6  # relative to the diagonal; a smaller one needs the precision of QR

type Matrix = Any  # a NumPy array or a SciPy sparse array; `@`, `*`, `.T` and indexing suit both


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A matrix of regressors, and the specification that builds the same columns from new data."""

    matrix: Matrix  # (row_count, term_count)
    names: tuple[str, ...]
    spec: Any  # formulaic's ModelSpec; None where each term is one column of numbers
    variables: tuple[str, ...]
    r_factor: np.ndarray  # R of the matrix's QR decomposition
    factors: Mapping[str, CompiledFactor]
    state: dict[str, Any]  # by factor: fitted values such as means and knots

    def evaluate(self, data: pd.DataFrame) -> Matrix:
        """Build the matrix for new data. If values are missing, it is dense with rows of NaN."""
        columns.check_table(data)
        _check_size(len(data), len(self.names))
        selected = {k: columns.normalize_dtype(columns.get_column(data, k)) for k in self.variables}
        used = pd.DataFrame(selected, data.index)
        if not (is_complete := used.notna().all(axis=1).to_numpy()).all():
            matrix = np.full((len(data), len(self.names)), np.nan)
            if is_complete.any():
                matrix[is_complete] = to_dense(self.evaluate(used[is_complete]))
            return matrix
        values = {name: each.evaluate(used, self.state) for name, each in self.factors.items()}
        if self.spec is None:
            return _stack_columns(self.names, values, len(used))
        _check_levels(values, self.spec)
        return _encode(self.spec, values, len(used))[0]

    def get_column_indices(self, variable: str) -> list[int]:
        """Return the indices of the columns that involve a variable."""
        involved = {name for name, factor in self.factors.items() if variable in factor.variables}
        if self.spec is None:
            return [index for index, name in enumerate(self.names) if name in involved]
        terms = self.spec.term_indices
        return [i for t in terms if involved & {f.expr for f in t.factors} for i in terms[t]]

    def get_levels(self) -> dict[str, list[Any]]:
        """Return the levels of each column that is used as a factor."""
        return {
            self.factors[name].variables[0]: self.state[name].get("column_levels", levels)
            for name, levels in _get_fitted_levels(self.spec).items()
            if self.factors[name].is_column or "column_levels" in self.state[name]
        }


def to_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def compute_cross_product(left: Matrix, weights: np.ndarray, right: Matrix) -> np.ndarray:
    """Compute the dense `left.T @ diag(weights) @ right`, once for each row of 2-D `weights`."""
    if left.shape[0] < _MIN_SPARSE_ROWS or not (sparse.issparse(left) or sparse.issparse(right)):
        return (to_dense(left).T * weights[..., None, :]) @ to_dense(right)
    if weights.ndim > 1:
        return np.array([compute_cross_product(left, row, right) for row in weights])
    if not sparse.issparse(right):
        return left.T @ (right * weights[:, None])
    if not sparse.issparse(left):
        return compute_cross_product(right, weights, left).T
    weighted = sparse.csr_array(right)  # shares its indices with `right`
    weighted.data = weighted.data * weights.repeat(np.diff(weighted.indptr))
    return (left.T @ weighted).toarray()


def parse_formula(formula: str) -> tuple[Any, list[Any]]:
    """Split "y ~ x | z" into the outcome and the right-hand sides, with terms as ordered."""
    if not isinstance(formula, str) or formula.count("~") != 1:
        raise ValueError(f'formula must look like "y ~ x1 + x2", not {formula!r}.')
    if re.search(r"[~+\-*:|(]\s*\.\s*($|[+\-*:|)^])", re.sub(QUOTED_PATTERN, "x", formula)):
        raise ValueError(
            f'formula {formula!r} has a "." for all other columns, which is not supported. '
            'Name each one, as in "y ~ x1 + x2".'
        )
    try:
        parsed = _parse_cached(formula)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"formula {formula!r} cannot be read: {str(error).splitlines()[0].rstrip('.')}. "
            "Put a name with spaces or symbols in backticks, as in `risk score`."
        ) from None
    outcome = getattr(parsed, "lhs", ())
    if isinstance(outcome, tuple) or len(outcome) != 1:
        raise ValueError(f"formula {formula!r} needs one outcome before the ~.")
    parts = list(parsed.rhs) if isinstance(parsed.rhs, tuple) else [parsed.rhs]
    if any(term == outcome[0] for part in parts for term in part):
        raise ValueError(f"formula {formula!r} has {outcome[0]} on both sides.")
    return outcome, parts


def prepare_formula_rows(
    data: pd.DataFrame,
    parts: Iterable[Any],
    *,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    **other_columns: Hashable | None,
) -> Rows:
    """Select the complete rows of the columns that formula parts and keyword arguments name."""
    columns.check_table(data)
    columns.check_column_names(weights=weights, cluster=cluster, **other_columns)
    parts = list(parts)
    _check_unquoted_names(parts, data.columns)
    factors = [factor for part in parts for factor in _compile_factors(part, data).values()]
    names: list[Hashable] = [name for factor in factors for name in factor.variables]
    names += [name for name in (weights, cluster, *other_columns.values()) if name is not None]
    selected = {name: columns.get_column(data, name) for name in dict.fromkeys(names)}
    # Numbers stored as text stay text only where a factor or another role tells them apart.
    kept = {name for each in factors if each.uses_text for name in each.variables}
    for name in set(selected) - kept - {cluster, *other_columns.values()}:
        selected[name] = convert_numerals(selected[name])
    return prepare_rows(selected, weights=weights, cluster=cluster)


def evaluate_outcome(part: Any, data: pd.DataFrame) -> pd.Series:
    """Evaluate the outcome on the prepared rows: a column as it is, or an expression's values."""
    factors = list(_compile_factors(part, data).values())
    if len(factors) == 1 and factors[0].code in ("_0", "I(_0)"):
        return data[factors[0].variables[0]]
    values = [factor.evaluate(data, {}) for factor in factors]
    if not values or not all(isinstance(v, np.ndarray) and v.ndim == 1 for v in values):
        raise ValueError(f"The outcome {part[0]} must be one number for each row.")
    return pd.Series(np.prod(values, axis=0), index=data.index, name=factors[0].name)


def build_design(
    part: Any, data: pd.DataFrame, max_terms: int = MAX_TERMS, allow_sparse: bool = False
) -> DesignMatrix:
    """Build the finite, full-rank matrix of one right-hand side on the prepared rows.

    With `allow_sparse`, it is a `csr_array` if factors with many levels make most entries 0.
    """
    factors = _compile_factors(part, data)
    state: dict[str, Any] = {}
    values = {name: factor.evaluate(data, state) for name, factor in factors.items()}
    widths = {name: _count_columns(name, value) for name, value in values.items()}
    term_count = sum(math.prod(widths.get(f.expr, 1) for f in term.factors) for term in part)
    _check_size(len(data), term_count, max_terms)
    is_plain = all(type(value) is np.ndarray and value.ndim == 1 for value in values.values())
    if is_plain and all(len(term.factors) == 1 for term in part) and "Intercept" not in factors:
        names = tuple(f.expr if f.expr in factors else "Intercept" for t in part for f in t.factors)
        matrix, spec = _stack_columns(names, values, len(data)), None
    else:
        # formulaic only looks up the evaluated factors, and encodes them.
        lookups = {name: Factor(name, eval_method="lookup") for name in factors}
        terms = [Term(lookups.get(f.expr, f) for f in term.factors) for term in part]
        has_levels = any(isinstance(value, pd.Series) for value in values.values())
        is_sparse = allow_sparse and has_levels and term_count > _MIN_SPARSITY * len(terms)
        output = "sparse" if is_sparse else "numpy"
        spec = ModelSpec(Formula(terms, _ordering="none"), output=output, na_action="ignore")
        matrix, spec = _encode(spec, values, len(data))
        names = tuple(spec.column_names)
        _check_levels(values, spec)
        _check_size(len(data), len(names), max_terms)
    for index in np.flatnonzero(~np.isfinite(abs(matrix).sum(axis=0))):
        name, count = names[index], np.sum(~np.isfinite(to_dense(matrix[:, [index]])))
        raise ValueError(f"The term {name} is infinite or undefined in {count:,} of the rows.")
    variables = tuple(dict.fromkeys(name for each in factors.values() for name in each.variables))
    return DesignMatrix(matrix, names, spec, variables, check_rank(matrix, names), factors, state)


def check_rank(matrix: Matrix, names: tuple[str, ...]) -> np.ndarray:
    """Refuse a column that the columns before it determine, and name them; else return QR's R."""
    rows, count = matrix.shape
    if rows <= count:
        raise ValueError(f"{rows:,} rows are too few for {count:,} terms.")
    # Cholesky is several times faster, and as good while the columns are far from collinear.
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        gram = to_dense(matrix.T @ matrix)
        factor: Any = np.linalg.cholesky(gram).T
        if (factor.diagonal() ** 2 > _MIN_CHOLESKY_PIVOT * gram.diagonal()).all():
            return factor
    factor = np.linalg.qr(to_dense(matrix), mode="r")
    lengths = np.linalg.norm(factor, axis=0)
    normalized = factor / np.where(lengths > 0, lengths, 1)
    for j in np.flatnonzero(np.abs(np.diag(normalized)) < 1e-10)[:1]:
        weights = np.linalg.solve(normalized[:j, :j], normalized[:j, j])
        others = [names[i] for i in np.flatnonzero(np.abs(weights) > 1e-8)]
        if others in ([], ["Intercept"]):
            raise ValueError(f"The term {names[j]!r} is constant. Remove it.")
        raise ValueError(
            f"The term {names[j]!r} is collinear with {format_values(others)}. Remove one."
        )
    return factor


@lru_cache(maxsize=64)
def _parse_cached(formula: str) -> Any:
    # Inside a call, Python would read R's power sign as "exclusive or".
    powers = re.sub(rf"({QUOTED_PATTERN})|\^", lambda match: match[1] or "**", formula)
    return Formula(powers, _ordering="none")


def _compile_factors(part: Any, data: pd.DataFrame) -> dict[str, CompiledFactor]:
    factors = (f for term in part for f in term.factors if f.eval_method.value != "literal")
    return {factor.expr: compile_factor(factor, data.columns) for factor in factors}


def _check_unquoted_names(parts: list[Any], column_names: Iterable[Any]) -> None:
    """Refuse a column such as age-onset outside backticks, where it would mean age - onset."""
    tokens = (factor.token for part in parts for term in part for factor in term.factors)
    source = " ~ ".join({token.source for token in tokens if token and token.source})
    unquoted = re.sub(QUOTED_PATTERN, "``", source).casefold()
    for name in map(str, column_names):
        text = name.casefold().replace("^", "**")
        is_present = text in unquoted and re.search(r"\w.*[-+*/:|(]", text)
        if is_present and re.search(rf"(?<![\w.]){re.escape(text)}(?![\w.])", unquoted):
            raise ValueError(
                f"The formula would read the column {name!r} as an expression. Write `{name}` "
                "in backticks for the column, or change the spacing for the expression."
            )


def _count_columns(name: str, values: Any) -> int:
    """Return the least number of columns that an evaluated factor gives."""
    if isinstance(values, pd.Series):
        if len(values.cat.categories) == 1:
            raise ValueError(f"The term {name!r} is constant. Remove it.")
        return len(values.cat.categories) - 1
    return max(len(values) - 1, 1) if isinstance(values, dict) else math.prod(np.shape(values)[1:])


def _check_size(row_count: int, term_count: int, max_terms: int = MAX_TERMS) -> None:
    if term_count > max_terms or row_count * term_count > MAX_MATRIX_CELLS:
        raise ValueError(
            f"The formula gives {term_count:,} terms on {row_count:,} rows; the limit is "
            f"{max_terms:,} terms, and {MAX_MATRIX_CELLS:,} for terms times rows. Merge a "
            "factor's levels, or give that column as the cluster or a random intercept."
        )


def _get_fitted_levels(spec: Any) -> dict[str, list[Any]]:
    states = {} if spec is None else spec.encoder_state
    return {
        name: state["categories"] for name, (_, state) in states.items() if "categories" in state
    }


def _check_levels(values: Mapping[str, Any], spec: Any) -> None:
    """Refuse a level that has no column, which formulaic would encode as the reference level."""
    for name, levels in _get_fitted_levels(spec).items():
        if len(unseen := values[name].cat.categories.difference(levels, sort=False)):
            raise ValueError(f"The term {name} holds {format_values(unseen)}, new to the model.")


def _stack_columns(names: tuple[str, ...], values: Mapping[str, Any], row_count: int) -> np.ndarray:
    matrix = np.empty((row_count, len(names)))
    for column, name in zip(matrix.T, names, strict=True):
        column[:] = values.get(name, 1.0)
    return matrix


@np.errstate(all="ignore")
def _encode(spec: Any, values: Mapping[str, Any], row_count: int) -> tuple[Matrix, Any]:
    """Return the matrix, and `spec` with the columns and levels that it now has."""
    try:
        encoded = spec.get_model_matrix(pd.DataFrame(index=range(row_count)), context=values)
    except FormulaicError as error:
        raise ValueError(f"The formula cannot be evaluated: {str(error).splitlines()[0]}") from None
    convert = sparse.csr_array if spec.output == "sparse" else np.ascontiguousarray
    return convert(encoded.__wrapped__, dtype=float), encoded.model_spec
