"""The directories of the package, of its caches and of the current study."""

import os
from pathlib import Path
lazy import shutil

lazy from platformdirs import user_cache_path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent.parent
DERIVED_VARIABLE = "ANALYSIS_DERIVED_DIR"  # set by `reproduce` in each kernel


def get_derived_path(name: str) -> Path:
    """Return where this run keeps a file that one notebook writes and another reads.

    Each output directory of `reproduce` has its own derived files, so a trial run never changes
    those of the real results. An interactive session works on a copy of the latest real file.

    Parameters
    ----------
    name : str
        A file name, or a relative path without "..".

    Returns
    -------
    pathlib.Path
        An absolute path, whose parent directory exists.

    Examples
    --------
    >>> pd.DataFrame({"x": [1, 2]}).to_csv(an.get_derived_path("clean.csv"), index=False)
    >>> len(pd.read_csv(an.get_derived_path("clean.csv")))
    2
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}.")
    if Path(name).anchor or ".." in Path(name).parts or not Path(name).name:
        raise ValueError(f"name={name!r} must be a file name, or a relative path without '..'.")
    build, directory = find_study_root(Path.cwd()) / "build", os.environ.get(DERIVED_VARIABLE)
    path = Path(directory or build / "interactive/derived", name)
    real_path = build / "derived" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not directory and _get_modification_time(path) < _get_modification_time(real_path):
        shutil.rmtree(path, ignore_errors=True)  # a partitioned data set is a directory
        real_path.copy(path, preserve_metadata=True)
    return path


def _get_modification_time(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0.0


def get_bundled_directory() -> Path:
    """Return the parent of the papers' notebooks/ and data/: in the wheel, or the checkout."""
    in_wheel = PACKAGE_DIRECTORY / "bundled"
    return in_wheel if in_wheel.is_dir() else PACKAGE_DIRECTORY.parent


def get_cache_directory() -> Path:
    """Return the directory for downloads and compiled code; ANALYSIS_CACHE_DIR overrides it."""
    return get_directory_from_env("ANALYSIS_CACHE_DIR") or user_cache_path("analysis-template")


def get_directory_from_env(variable: str) -> Path | None:
    """Return the directory in an environment variable, relative to the study's root."""
    value = os.environ.get(variable)
    return (find_study_root(Path.cwd()) / Path(value).expanduser()).resolve() if value else None


def find_study_root(start: Path) -> Path:
    """Return the nearest directory at or above `start` that contains notebooks/, else `start`."""
    for directory in (start, *start.parents):
        if (directory / "notebooks").is_dir() and (
            directory == start
            or start.is_relative_to(directory / "notebooks")
            or (directory / "environment.yml").is_file()
        ):
            return directory
    return start
