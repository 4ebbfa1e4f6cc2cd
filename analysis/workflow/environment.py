"""Describe the environment of a run: package versions, the commit and the computer."""

import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
lazy import subprocess
lazy from importlib.metadata import PackageNotFoundError, requires

lazy import psutil
lazy from packaging.requirements import Requirement

DISTRIBUTION = "analysis-template"


@cache
def _find_distributions() -> dict[str, Path]:
    """Find the metadata directories by name, which is much faster than importlib.metadata."""
    paths = (path for entry in reversed(sys.path) for path in Path(entry).glob("*-*.*-info"))
    return {_normalize_name(path.name.partition("-")[0]): path for path in paths}


@cache
def get_installed_versions() -> dict[str, str]:
    versions = {name: path.stem.split("-")[1] for name, path in _find_distributions().items()}
    return {"python": platform.python_version()} | dict(sorted(versions.items()))


@cache
def _list_modules(name: str) -> set[str]:
    """List the top-level modules of a distribution; none for Python itself."""
    directory = _find_distributions().get(name)
    paths = [directory / "RECORD", directory / "top_level.txt"] if directory else []
    text = "\n".join(path.read_text("utf-8") for path in paths if path.is_file())
    return set(re.findall(r"(?m)^(\w+)(?:/|\.|$)", text)) - {"__pycache__"}


def get_module_versions(modules: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python and of the distributions that provide `modules`."""
    versions = get_installed_versions()
    return {x: versions[x] for x in versions if x == "python" or _list_modules(x) & {*modules}}


def find_dependencies(requirements: Iterable[str]) -> set[str]:
    """Return the installed distributions that `requirements` need, including themselves."""
    pending, visited = list(map(Requirement, requirements)), set()
    while pending:
        parent = pending.pop()
        for extra in ("", *parent.extras):
            if (key := (_normalize_name(parent.name), extra)) not in visited:
                with suppress(PackageNotFoundError):
                    children = map(Requirement, requires(parent.name) or ())
                    variables = {"extra": extra}
                    pending += [r for r in children if not r.marker or r.marker.evaluate(variables)]
                    visited.add(key)
    return {name for name, _ in visited}


@cache
def list_dependency_modules() -> list[str]:
    """List the top-level modules of this package's dependencies."""
    names = find_dependencies([f"{DISTRIBUTION}[dask]"]) - {DISTRIBUTION}
    return [module for name in names for module in _list_modules(name)]


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def get_commit(root: Path) -> str | None:
    """Return the study's commit, with `-dirty` if it has uncommitted changes; None outside git."""
    command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
    try:
        return subprocess.check_output(command, cwd=root, stderr=subprocess.PIPE, text=True).strip()
    except OSError, subprocess.CalledProcessError:
        return None


def describe_computer() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} on {platform.machine()}"
    return f"{system}, {psutil.cpu_count()} cores, {memory_gib:.0f} GB of memory"
