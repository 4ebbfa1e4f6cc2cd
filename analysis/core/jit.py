"""Compile hot loops with Numba."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

from analysis.core import paths


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Apply `numba.njit` without the GIL, with NumPy's division, and cached outside the package.

    A compiled function may call only compiled functions of its own directory or below it. The
    globals that it reads must not be `lazy` imports, which Numba does not resolve.
    """
    if function is None:
        return partial(jit, **options)
    options["no_cfunc_wrapper"] = True  # it serves only functions passed as values
    config: Any = numba.config
    previous_directory = config.CACHE_DIR
    config.CACHE_DIR = _get_cache_directory(Path(inspect.getfile(function)).parent)
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    finally:
        config.CACHE_DIR = previous_directory


@cache
def _get_cache_directory(source_directory: Path) -> str:
    # Numba does not invalidate its cache when a callee in another file changes, so the
    # directory's name is a hash of every file that could hold a callee.
    sources = (path.read_bytes() for path in sorted(source_directory.rglob("*.py")))
    digest = hashlib.sha256(b"".join(source for source in sources if b"core.jit" in source))
    return str(paths.get_cache_directory() / "compiled" / digest.hexdigest()[:16])
