"""Write the deposit for a journal: the study, this package's wheel and a locked environment."""

import base64
import hashlib
import io
import json
import re
import shlex
import sys
import tomllib
from collections.abc import Iterable, Mapping
from importlib.metadata import Distribution, distribution
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import yaml

from analysis.core import files
from analysis.core.paths import PACKAGE_DIRECTORY, get_bundled_directory
from analysis.workflow import aggregation, environment, replication, report
from analysis.workflow.dependencies import STATEMENT_SUFFIX, Statuses
from analysis.workflow.environment import DISTRIBUTION
from analysis.workflow.markup import TEMPLATE_DIRECTORY
from analysis.workflow.notebooks import Notebook
from analysis.workflow.planning import OutputPaths

LOCK_FILE = "requirements.lock"
_RENAMED_FILES = {"README.md": "README.study.md", "Makefile": "study.mk"}
_WHEEL_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def write_deposit(archive: Path, paths: OutputPaths, statuses: Statuses) -> None:
    """Write the archive of a study whose notebooks are all up to date."""
    for status in statuses.values():
        if status.stale_reason:
            raise ValueError(f"{status.name} is out of date: {status.stale_reason}. Run it first.")
    (paths.report / report.README).unlink(missing_ok=True)  # its list of files may have changed
    report.update_report(paths, statuses, aggregation.build_aggregate_files(statuses))
    inventory = replication.build_inventory(paths, statuses)
    for name, statement in inventory.statements.items():
        is_withheld = any(f"{each}/".startswith(f"{name}/") for each in inventory.private_names)
        if not (statement and (is_withheld or (paths.root / name).exists())):
            problem = f"marks {name}, which does not exist" if statement else "is empty"
            raise ValueError(f"The access statement {name}{STATEMENT_SUFFIX} {problem}.")
    contents: dict[str, bytes | Path] = {}
    for name in inventory.public_names:
        path = paths.root / name
        if path.suffix == ".ipynb" and _must_clear_outputs(path, paths.root, inventory):
            contents[name] = _clear_outputs(path)
            print(f"Left out the cell outputs of {name}, which may show private data or paths.")
        elif path != archive.resolve():
            contents[_RENAMED_FILES.get(name, name)] = path
    imported = {name for each in statuses.values() if each.run for name in each.run.versions}
    contents |= _build_environment_files(paths.root, imported - {"python"})
    makefile = (TEMPLATE_DIRECTORY / "deposit.mk").read_text(encoding="utf-8")
    arguments = shlex.join(statuses).replace("$", "$$")
    contents["Makefile"] = makefile.replace("NAMES", arguments).encode()
    contents["README.md"] = contents.pop(
        report.README, paths.report / report.README
    )  # the author's, if any
    contents["provenance.json"] = replication.encode_provenance(statuses)
    temporary_path = files.get_temporary_path(archive)
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        _write_zip(temporary_path, contents)
        temporary_path.replace(archive)
    finally:
        temporary_path.unlink(missing_ok=True)
    for name, _, _, availability, _ in replication.list_data_files(paths, statuses, inventory):
        if availability.startswith("no"):
            print(f"Left out {name}: {availability.removeprefix('no: ')}")
    print(f"Deposit: {archive}, with {len(contents):,} files")


def build_wheel() -> tuple[str, bytes]:
    """Rebuild this package's wheel from its installed files. Return its name and its content."""
    installed, bundled = distribution(DISTRIBUTION), get_bundled_directory()
    sources = _name_files("analysis", PACKAGE_DIRECTORY, ["**"])
    if not bundled.is_relative_to(PACKAGE_DIRECTORY):  # a checkout, which may hold private files
        config = tomllib.loads((bundled / "pyproject.toml").read_text("utf-8"))
        included = config["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
        patterns = [x + suffix for x in included if x.startswith("data") for suffix in ("", "/*")]
        sources |= _name_files("analysis/bundled", bundled, ["notebooks/*.ipynb", *patterns])
    contents = {
        name: _clear_outputs(path) if "/bundled/notebooks/" in name else path.read_bytes()
        for name, path in sorted(sources.items())
        if path.is_file() and "__pycache__" not in name and "/." not in name
    }
    stem = f"{DISTRIBUTION.replace('-', '_')}-{installed.version}"
    for name in _WHEEL_METADATA:
        contents[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    lines = [f"{name},sha256={_encode_digest(x)},{len(x)}\n" for name, x in contents.items()]
    record_name = f"{stem}.dist-info/RECORD"
    contents[record_name] = "".join([*lines, f"{record_name},,\n"]).encode()
    _write_zip(buffer := io.BytesIO(), contents)
    return f"vendor/{stem}-py3-none-any.whl", buffer.getvalue()


def _name_files(prefix: str, directory: Path, patterns: list[str]) -> dict[str, Path]:
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return {f"{prefix}/{path.relative_to(directory).as_posix()}": path for path in paths}


def encode_lock_file(imported: Iterable[str] = ()) -> bytes:
    """Pin each dependency to its installed version, as constraints that suit every platform."""
    versions = environment.get_installed_versions()
    names = environment.find_dependencies([DISTRIBUTION, *imported]) - {DISTRIBUTION}
    pins = (f"{name}=={versions[name]}\n" for name in sorted(names & versions.keys()))
    return "".join(["# Constraints for `pip install -c`.\n", *pins]).encode()


def read_origin(installed: Distribution) -> dict[str, Any]:
    """Return where pip installed a distribution from (PEP 610); empty for a package index."""
    is_conda = (installed.read_text("INSTALLER") or "").strip() == "conda"
    return {} if is_conda else json.loads(installed.read_text("direct_url.json") or "{}")


def _build_environment_files(root: Path, imported: set[str]) -> dict[str, bytes]:
    wheel_name, wheel = build_wheel()
    requirements = [f"-c {LOCK_FILE}", f"./{wheel_name}"]
    for name in sorted(imported - environment.find_dependencies([DISTRIBUTION])):
        if read_origin(distribution(name)):  # the same name on an index may be another package
            print(f"Left out the library {name}: it is not from an index. Say how to install it.")
        else:
            requirements.append(name)
    candidates = (root / "environment.yml", TEMPLATE_DIRECTORY / "starter" / "environment.yml")
    conda = yaml.safe_load(next(filter(Path.is_file, candidates)).read_bytes())
    programs = [item for item in conda.get("dependencies", ()) if isinstance(item, str)]
    conda = {"name": "study", "channels": [c for c in conda.get("channels", ()) if "/" not in c]}
    conda["dependencies"] = [*dict.fromkeys([*programs, "pip"]), {"pip": ["-r requirements.txt"]}]
    return {
        wheel_name: wheel,
        LOCK_FILE: encode_lock_file(imported),
        "requirements.txt": "".join(f"{line}\n" for line in requirements).encode(),
        "environment.yml": yaml.safe_dump(conda, sort_keys=False).encode(),
    }


def _must_clear_outputs(path: Path, root: Path, inventory: replication.Inventory) -> bool:
    outputs = json.dumps([cell.get("outputs") for cell in Notebook(path).content["cells"]])
    directories = (root, Path.home(), PACKAGE_DIRECTORY, sys.prefix)
    patterns = (re.escape(json.dumps(str(each)).strip('"')) + r"(?!\w)" for each in directories)
    has_path = re.search("|".join(patterns), outputs) is not None
    is_public = path.stem in inventory.public_notebooks and path.parent == root / "notebooks"
    return '"output_type"' in outputs and (has_path or not is_public)


def _clear_outputs(path: Path) -> bytes:
    content = Notebook(path).content
    content.get("metadata", {}).pop("widgets", None)  # their state holds outputs too
    for cell in content["cells"]:
        if cell["cell_type"] == "code":
            cell |= {"outputs": [], "execution_count": None}
    return json.dumps(content, indent=1).encode()


def _encode_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _write_zip(target: Path | io.BytesIO, contents: Mapping[str, bytes | Path]) -> None:
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, content in contents.items():
            if isinstance(content, Path):
                archive.write(content, name)
            else:  # a ZipInfo has a fixed date, which makes the wheel reproducible
                (entry := ZipInfo(name)).external_attr = 0o100644 << 16
                archive.writestr(entry, content, ZIP_DEFLATED)
