"""Read a notebook's parameters cell, parse values for it, and build the cell that overrides it.

YAML parses the structure of lists and mappings, but never the type of a scalar: it would read
`no` as False, `007` as 7 and `1e-6` as a string. The type comes from the notebook's default.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

lazy import yaml

from analysis.workflow.notebooks import INJECTED_TAG, PARAMETERS_TAG, Notebook, get_source

_QUICK_COMMENT = re.compile(r"#.*\(quick: (.*)\)\s*$")
_NUMBER = re.compile(r"[-+]?((\d+(_\d{3})*\.?\d*|\.\d+)([eE][-+]?\d+)?|inf)", re.ASCII)
_NONE_LITERALS = ("None", "null")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list, such as [1, 2]",
    tuple: "a list, such as [1, 2]",
    dict: "a value, a list [1, 2] or a mapping {a: 1, b: 2}",
}
_TYPES = {value_type.__name__: value_type for value_type in _TYPE_DESCRIPTIONS}


@dataclass(frozen=True)
class Parameter:
    """An assignment `name = default  # description (quick: 20)` in the parameters cell."""

    name: str
    default: Any  # None if the expression is not a literal
    default_source: str
    value_type: type | None  # None if any type is accepted
    quick_value: str | None

    def parse_value(self, raw_value: str | yaml.Node) -> Any:
        """Parse a command-line string, or a node of a sweep file, as this parameter's type."""
        try:
            node = _compose_node(raw_value, self.value_type)
            return _parse_node(node, self.value_type, self.default)
        except ValueError, TypeError, RecursionError, yaml.YAMLError:
            expected, actual = _TYPE_DESCRIPTIONS[self.value_type or dict], repr(raw_value)
            if not isinstance(raw_value, str):
                actual = repr(raw_value.value) if isinstance(raw_value.value, str) else "the value"
                actual += f" on line {raw_value.start_mark.line + 1}"
            raise ValueError(f"Parameter {self.name} must be {expected}, not {actual}.") from None


def read_parameters(notebook: Notebook) -> dict[str, Parameter]:
    lines, statements = _parse_parameters_cell(notebook)
    parameters = {}
    for statement in statements:
        if not (assignment := _match_assignment(statement)):
            continue
        name, expression = assignment
        try:
            default = ast.literal_eval(expression)
        except ValueError, TypeError:
            default = None
        matches = map(_QUICK_COMMENT.search, lines[statement.lineno - 1 : statement.end_lineno])
        quick_value = next((match[1] for match in matches if match), None)
        source, value_type = ast.unparse(expression), _infer_type(statement, default)
        parameters[name] = Parameter(name, default, source, value_type, quick_value)
    return parameters


def format_literal(value: Any) -> str:
    """Format a value as Python source. Unlike `repr`, this gives a valid literal for infinity."""
    return ast.unparse(_build_expression(value))


def _build_expression(value: Any) -> ast.expr:
    if isinstance(value, dict):
        return ast.Dict([*map(_build_expression, value)], [*map(_build_expression, value.values())])
    if isinstance(value, list | tuple):
        items = [*map(_build_expression, value)]
        return ast.List(items) if isinstance(value, list) else ast.Tuple(items)
    return ast.Constant(value)


def build_override_source(notebook: Notebook, overrides: Mapping[str, str]) -> str:
    """Build code that assigns `overrides`, and recomputes the values derived from them."""
    lines = ["# The parameters of this run"]
    changed_names: set[str] = set()
    for statement in _parse_parameters_cell(notebook)[1]:
        nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        targets = {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
        if not ((assignment := _match_assignment(statement)) and assignment[0] in overrides):
            if changed_names.isdisjoint(node.id for node in nodes):
                continue
            lines.append(ast.unparse(statement))
        lines += [f"{name} = {overrides[name]}" for name in sorted(targets & overrides.keys())]
        changed_names |= targets
    return "\n".join(lines)


def _parse_parameters_cell(notebook: Notebook) -> tuple[list[str], list[ast.stmt]]:
    file_name, indices = notebook.path.name, notebook.find_tagged_cells(PARAMETERS_TAG)
    if notebook.find_tagged_cells(INJECTED_TAG):
        raise ValueError(f"{file_name} has an earlier run's {INJECTED_TAG} cell. Delete that cell.")
    if len(indices) > 1:
        raise ValueError(f"{file_name} has {len(indices)} parameters cells. Merge them.")
    source = get_source(notebook.content["cells"][indices[0]]) if indices else ""
    source = re.sub(r"(?m)^[%!]", "#", source)  # IPython's magics
    try:
        return source.splitlines(), ast.parse(source).body
    except SyntaxError as error:
        raise ValueError(f"In the parameters cell of {file_name}: {error}.") from None


def _match_assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
            return name, value
    return None


def _infer_type(statement: ast.stmt, default: Any) -> type | None:
    """Return the annotation's type, or else the default's; None if any type is accepted."""
    if not isinstance(statement, ast.AnnAssign):
        return _TYPES.get(type(default).__name__)
    names = set(re.sub(r"\[.*\]", "", ast.unparse(statement.annotation)).split(" | ")) - {"None"}
    return _TYPES.get(names.pop()) if len(names) == 1 else None


def _compose_node(raw_value: str | yaml.Node, value_type: type | None) -> Any:
    if not isinstance(raw_value, str):
        return raw_value
    text = raw_value if value_type is str else raw_value.strip()
    if value_type is not str and text.startswith(("[", "{")):
        return yaml.compose(text)
    if value_type in (list, tuple) and text not in _NONE_LITERALS:
        return yaml.compose(f"[{text[1:-1] if text.startswith('(') else text}]")
    return yaml.ScalarNode("", text)


def _parse_node(node: yaml.Node, value_type: type | None, default: Any = None) -> Any:
    if isinstance(node, yaml.ScalarNode):
        if not node.style and node.value in _NONE_LITERALS and value_type is not bool:
            return None
        if value_type in (list, tuple):
            return value_type([_parse_item(node, default)])
        is_quoted = node.style and value_type is None
        return _parse_scalar(node.value, str if is_quoted else value_type, default)
    if isinstance(node, yaml.SequenceNode) and value_type in (list, tuple, dict, None):
        items = [_parse_item(item, default) for item in node.value]
        return tuple(items) if value_type is tuple else items
    if isinstance(node, yaml.MappingNode) and value_type in (dict, None):
        default = default if isinstance(default, dict) else {}
        key_type = str if set(map(type, default)) == {str} else None
        pairs = (_split_pair(key, value) for key, value in node.value)
        return {_parse_node(k, key_type): _parse_item(v, [*default.values()]) for k, v in pairs}
    raise ValueError


def _split_pair(key: yaml.Node, value: yaml.Node) -> tuple[yaml.Node, yaml.Node]:
    """Split `{a:1}`, which YAML parses as the key "a:1" with an empty value."""
    if value.value != "" or getattr(value, "style", None):
        return key, value
    key_text, value_text = str(key.value).rsplit(":", 1)
    return yaml.ScalarNode("", key_text), yaml.ScalarNode("", value_text)


def _parse_item(node: yaml.Node, default_items: Any) -> Any:
    """Parse an item of a container, whose default's items determine its type."""
    default_items = default_items if isinstance(default_items, list | tuple) else []
    item_types = set(map(type, default_items))
    value = _parse_node(node, str if item_types == {str} else None, next(iter(default_items), None))
    if isinstance(value, str) and item_types and item_types <= {int, float}:
        return _parse_scalar(value, float, None)
    return value


def _parse_scalar(text: str, value_type: type | None, default: Any) -> Any:
    if value_type is str:
        return text
    if value_type is bool and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if _NUMBER.fullmatch(text) and value_type is not bool:
        number = float(text) if re.search("[.eEi]", text) else int(text)
        if value_type is int and number % 1 != 0:
            raise ValueError
        if value_type in (int, float):
            return value_type(number)
        return text if re.match(r"0\d+$", text) and not isinstance(default, int | float) else number
    if value_type is None:
        return {"true": True, "false": False}.get(text.lower(), text)
    raise ValueError
