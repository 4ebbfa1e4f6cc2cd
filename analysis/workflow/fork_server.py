"""Start kernels by forking a process that has already imported their libraries.

Only libraries are imported in advance, so the tracer still sees every module of this package.
"""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

import psutil
lazy import matplotlib
lazy import numba
lazy import numpy as np
lazy import pandas as pd
lazy from ipykernel.kernelapp import IPKernelApp

# The parallel map already uses every core; a library's own threads would oversubscribe them.
KERNEL_VARIABLES = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
KERNEL_VARIABLES["PYTHONHASHSEED"] = "0"

_MODULES = ["ipykernel.kernelapp", "ipykernel.debugger", "pdb", "pandas", "matplotlib.figure"]
# Some notebooks need none of these, so importing them pays only if several kernels share them.
_SHARED_MODULES = ["numba", "scipy.stats", "formulaic", "matplotlib.backends.backend_pdf"]
_SHARED_MODULES += ["pylatexenc.latexencode", "pyarrow.csv", "jinja2", "bs4"]
_MIN_SHARING_KERNELS = 4

type Server = Connection | None

_connection_lock = threading.Lock()


class ForkedKernel(psutil.Process):
    """The part of `subprocess.Popen` that jupyter_client uses, for a child of the server."""

    stdin = stdout = stderr = None

    def __init__(self, server: Connection, *request: Any) -> None:
        """`request` holds the arguments of `_run_kernel`."""
        try:
            with _connection_lock:
                server.send(request)
                super().__init__(server.recv())
        except EOFError, ConnectionError:
            raise RuntimeError("The process that starts kernels has exited.") from None

    def poll(self, timeout: float | None = None) -> int | None:
        with suppress(psutil.NoSuchProcess):
            # A zombie cannot be reaped until its other threads have exited too.
            has_exited = self.status() == psutil.STATUS_ZOMBIE and self.num_threads() == 1
            if self.is_running() and not has_exited:
                return None
        return 0

    wait = poll  # called only after the exit


@contextmanager
def start_server(kernel_count: int) -> Iterator[Server]:
    """Yield a connection to the server; None on Windows, or on macOS, where forking is unsafe."""
    if sys.platform != "linux":
        yield None
        return
    connection, server_end = Pipe()
    modules = _MODULES + (_SHARED_MODULES if kernel_count >= _MIN_SHARING_KERNELS else [])
    command, env = [sys.executable, __file__, *modules], os.environ | KERNEL_VARIABLES
    # Closing the connection ends the server, and a kernel exits when its parent does.
    with subprocess.Popen(command, stdin=server_end.fileno(), env=env, process_group=0), connection:
        server_end.close()
        yield connection


def _serve(modules: Sequence[str]) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # this directory; each kernel adds its own
    os.environ["JPY_PARENT_PID"] = str(os.getpid())
    os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"  # a fork needs a single thread
    sys.modules["debugpy"] = None  # type: ignore[assignment]  # slow, and unused by papermill
    gc.disable()
    for name in modules:
        import_module(name)
    if "numba" in modules:
        numba.njit(lambda: 0)()  # loads the compiler, which cached functions need too
    gc.freeze()  # the kernels' collections then skip these objects
    gc.enable()
    connection = Connection(os.dup(0))
    while request := _receive_request(connection):
        if (pid := os.fork()) == 0:
            connection.close()
            return _run_kernel(*request)
        connection.send(pid)
    os._exit(0)  # finalising the libraries would delay the command


def _receive_request(connection: Connection) -> Any:
    """Return the next request, or None at the end. Reap the kernels that have exited."""
    try:
        return connection.recv()
    except EOFError, ConnectionError:
        return None
    finally:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _run_kernel(arguments: list[str], env: dict[str, str], cwd: str, log_path: str) -> None:
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv[1:] = arguments
    kernel = IPKernelApp.instance()
    kernel.initialize()  # loads the tracer
    # Restore the state that importing the libraries in this kernel would have given.
    np.random.seed()  # noqa: NPY002 - otherwise all kernels draw the same unseeded numbers
    pd.set_option("display.max_columns", 20)  # the default in a kernel; in a terminal it is 0
    matplotlib.rc_file(matplotlib.matplotlib_fname())  # the notebook's directory may have one
    kernel.start()


if __name__ == "__main__":
    _serve(sys.argv[1:])
