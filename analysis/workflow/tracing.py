"""An IPython extension, loaded by `reproduce`, that records the files a notebook accesses.

Audit events report Python's own file access. pyarrow, pyreadstat and SQLite open files in compiled
code, so the Python functions that receive their paths are wrapped. Any other route to a file (a
child process, a socket, a Dask worker, another compiled library) is recorded as untraced, and
forces a rerun.
"""

import gc
import io
import json
import os
import re
import sqlite3
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Literal
lazy from urllib.request import url2pathname

lazy import cloudpickle

from analysis.core import files, paths
from analysis.workflow import backups

# The staging directory holds a notebook's outputs until its last cell has run, and these files.
STAGE_VARIABLE = "ANALYSIS_STAGE"
JOURNAL, TRACE = "journal.jsonl", "trace.json"
THREAD_COUNT_VARIABLE = "ANALYSIS_THREAD_FILE"  # names a file that holds a number
TRACED_MODULES_VARIABLE = "ANALYSIS_TRACED_MODULES"  # those of this package's dependencies

_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/etc", "/usr/share", "/usr/lib", "/System")
_TOOL_DIRECTORIES = {"matplotlib", ".matplotlib", ".ipython", ".jupyter", "__pycache__", ".state"}
_FONT_SUFFIXES = (".ttf", ".ttc", ".otf", ".afm", ".pfb")
_DATA_SUFFIXES = (".csv", ".dta")  # tracked even inside an installed package
_PROCESS_EVENTS = ["subprocess.Popen", "_posixsubprocess.fork_exec", "_winapi.CreateProcess"]
_PROCESS_EVENTS += ["os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"]
# These query the system, verify a download by its hash, or coordinate a simulation's workers.
_EXEMPT_CALLER = re.compile(
    r"(platform|uuid|ctypes\.util|matplotlib\.font_manager|pooch|distributed\.comm)\."
    r"|multiprocessing\.resource_tracker|.*\.(_fallback_socketpair|_get_ip|_count_physical_cores)$"
)
_READING_CALLER = re.compile(r"^(pandas|pyarrow|pyreadstat)\b.*\.(read_|dataset$|\w+File\.)")
# Installed with this package, and able to open a file unobserved if the author calls them directly.
_UNTRACED_NAME = re.compile(r"ctypes|cffi|lxml|python_calamine|\w*FileSystem")  # pyarrow.fs
_DASK_NAME = re.compile(r"distributed|dask(_\w+)?")
_CLUSTER_ROUTE = "its own code on a Dask cluster"
_SQLITE_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)

# "native" is an access by compiled code. It counts as a write if the file is later modified.
type Access = Literal["import", "read", "write", "list", "native"]
# pyarrow.OSFile calls `isdir` before it opens a file.
_EXISTENCE_TESTS: dict[str, Access] = {"exists": "read", "isfile": "read", "isdir": "native"}


class _Tracer:
    def __init__(self, stage: Path) -> None:
        self._stage, self._thread_state = stage, threading.local()
        self._root = paths.find_study_root(Path.cwd())
        self._ignored = (paths.get_cache_directory().resolve() / "compiled", stage.parent.parent)
        self._read_hashes: dict[str, str | None] = {}
        self._written_paths: set[str] = set()
        self._watched: dict[Path, dict[Path, files.Signature | None]] = {}
        self._untraced: set[str] = set()
        self._traced_modules = {*os.environ[TRACED_MODULES_VARIABLE].split(), "sklearn"}
        self._traced_modules |= sys.stdlib_module_names
        prefixes = [path for path in sys.path if path.endswith("-packages")]
        for prefix in map(Path, (sys.prefix, sys.base_prefix)):
            is_shared = self._root.is_relative_to(prefix) or prefix.is_relative_to("/usr")
            prefixes += [str(prefix / x) for x in (("lib", "Lib", "etc") if is_shared else ("",))]
        self._install_prefixes = tuple(f"{prefix}{os.sep}" for prefix in prefixes)
        self._package_prefix = f"{paths.PACKAGE_DIRECTORY}{os.sep}"
        for name, module in list(sys.modules.items()):  # imported before the hook is installed
            if name.partition(".")[0] == "analysis":
                self.record_access("import", module.__file__)

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and getattr(code := arguments[0], "co_name", "") == "<module>":
            self.record_access("import", code.co_filename)
            if not (self._is_library(name := code.co_filename) or self._package_prefix in name):
                for name in _list_global_names(code):
                    if _UNTRACED_NAME.fullmatch(name):
                        self._record_untraced(f"the compiled code of {name}")
                    elif _DASK_NAME.fullmatch(name):
                        self._record_untraced(_CLUSTER_ROUTE)
        elif event == "analysis.submit":  # from `replicate`; only our own tasks open no file
            if _list_code_packages(arguments[0]) - self._traced_modules - {"analysis"}:
                self._record_untraced(_CLUSTER_ROUTE)
        elif event == "open":
            is_write = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            self.record_access("write" if is_write else "read", arguments[0])
        elif event in ("os.rename", "os.remove") and arguments[-1] == -1:  # -1: no dir_fd
            for name in arguments[:2]:
                self.record_access("write", name)
        elif event in ("os.listdir", "os.scandir"):
            is_import = "importlib" in sys._getframe(1).f_code.co_filename
            self.record_access("list", None if is_import else arguments[0] or ".")
        elif event == "os.mkdir" and (name := _decode_path(arguments[0])):
            if self._read_hashes.get(name := os.path.abspath(name), "") is None:  # noqa: PTH100
                del self._read_hashes[name]  # its existence was tested in order to create it
        elif event == "sqlite3.connect":
            self._record_database("read", arguments[0])
        elif event == "import" and arguments[1]:  # only an extension module has a file name here
            name = arguments[0].partition(".")[0]
            if name not in self._traced_modules and not self._is_exempt():
                self._record_untraced(f"the compiled code of {name}")
        elif event == "socket.connect" or event in _PROCESS_EVENTS:
            route = "a child process" if event in _PROCESS_EVENTS else "the network"
            if not self._is_exempt():
                self._record_untraced(route)

    def handle_existence_test(self, access: Access, _: bool, name: Any) -> None:
        """Record the argument of `exists`, `isfile` or `isdir`, unless a library tests it."""
        frame = sys._getframe(2)
        if access == "read" and frame.f_globals.get("__name__") == "pathlib":
            frame = sys._getframe(3)
        if not self._is_library(frame.f_code.co_filename):
            self.record_access(access, name)

    def _is_exempt(self) -> bool:
        """Return whether the event is a library's housekeeping, or a side effect of its import."""
        callers = _list_callers()
        importing = (name.partition(".")[0] for name in callers if name.endswith(".<module>"))
        return any(map(_EXEMPT_CALLER.match, callers)) or bool(self._traced_modules & {*importing})

    def _is_library(self, name: str) -> bool:
        is_installed = name.startswith(("<", *self._install_prefixes))
        return is_installed and not name.startswith(self._package_prefix)

    def handle_expanded_path(self, name: Any, _: Any) -> None:
        """Record a result of `expanduser`, which pandas, pyarrow and pyreadstat call first."""
        is_pyarrow = sys._getframe(2).f_globals.get("__name__", "").startswith("pyarrow")
        if is_pyarrow and re.match(r"(?!file:)\w+://", str(name)):
            self._record_untraced("the network")
        else:  # pyarrow reads a directory as one data set
            self.record_access("native", name, is_recursive=is_pyarrow)

    def trace_connection(self, connection: sqlite3.Connection, database: Any) -> None:
        """Record the databases that a connection attaches, and whether it writes."""
        databases = [database]

        def authorize_statement(action: int, name: str | None, *_: Any) -> int:
            if action == sqlite3.SQLITE_ATTACH and name is None:
                self._record_untraced("an SQLite database attached by an expression")
            elif action == sqlite3.SQLITE_ATTACH:
                databases.append(name)
                self._record_database("read", name)
            for each in databases if action in _SQLITE_WRITES else ():
                self._record_database("native", each)
            return sqlite3.SQLITE_OK

        connection.set_authorizer(authorize_statement)

    def _record_database(self, access: Access, name: Any) -> None:
        if (name := _decode_path(name)) and Path(name).name != ":memory:":
            self.record_access(access, name)
            self.record_access(access, f"{name}-wal")  # commits that are not yet in the database

    def _record_untraced(self, route: str) -> None:
        self._untraced.add(route)
        for directory in (self._root / "data", Path(os.environ[paths.DERIVED_VARIABLE])):
            self._call_guarded(self._watch_path, directory)

    def record_access(self, access: Access, name: Any, is_recursive: bool = False) -> None:
        name = _decode_path(name)
        if name and (name.endswith(_DATA_SUFFIXES) or not self._is_library(name)):
            self._call_guarded(self._record_path, access, name, is_recursive)

    def _call_guarded(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call `function`, unless this event comes from the tracer's own file access."""
        if not getattr(self._thread_state, "is_recording", False):
            self._thread_state.is_recording = True
            try:
                with suppress(OSError, ValueError):  # the notebook's own call raises the error
                    function(*arguments)
            finally:
                self._thread_state.is_recording = False

    def _record_path(self, access: Access, name: str, is_recursive: bool) -> None:
        path = Path(os.path.abspath(name))  # noqa: PTH100 - a symlink's target may change
        if not self._is_tracked(access, path) or (access == "import" and not path.exists()):
            return
        if access == "write" and not path.is_dir():  # an unnamed temporary file opens its directory
            backups.back_up_file(path, self._root)
            self._written_paths.add(str(path))
        elif access == "list" or is_recursive or not path.is_dir():
            if access == "native" and not any(map(_READING_CALLER.search, _list_callers())):
                self._watch_path(path)
            for each in (path, *path.rglob("*")) if is_recursive else (path,):
                if str(each) not in self._read_hashes and "<" not in each.name:
                    # Hashed now, since it may change during the run. None means missing.
                    self._read_hashes[str(each)] = files.hash_path(each)

    def _watch_path(self, path: Path) -> None:
        if path not in self._watched:
            self._watched[path] = _get_signatures(path)
            for each in self._watched[path]:
                backups.back_up_file(each, self._root)

    def _is_tracked(self, access: Access, path: Path) -> bool:
        if _is_under(path, *self._ignored) or _TOOL_DIRECTORIES & {*path.parts[-3:]}:
            return False
        if _is_under(path, paths.PACKAGE_DIRECTORY):  # a module counts only if it is imported
            return access == "import" or (access == "read" and path.suffix != ".py")
        is_library_code = path.suffix == ".py" and self._is_library(str(path))  # by a relative path
        if is_library_code or path.suffix.lower() in _FONT_SUFFIXES or "zoneinfo" in path.parts:
            return False
        if _is_under(path, self._root) or path.suffix in _DATA_SUFFIXES:
            return True
        return not (_is_under(path, *_SYSTEM_DIRECTORIES) or self._is_exempt())

    def update_thread_count(self, _: Any) -> None:
        """Apply this notebook's share of the cores, which grows as other notebooks finish."""
        if thread_count := Path(os.environ[THREAD_COUNT_VARIABLE]).read_text():
            os.environ["ANALYSIS_JOBS"] = thread_count

    def _record_modifications(self) -> None:
        for watched_path, signatures in list(self._watched.items()):
            for path, signature in _get_signatures(watched_path).items():
                is_relevant = path.is_file() or str(path) in self._read_hashes
                if is_relevant and signature != signatures.get(path):
                    backups.back_up_file(path, self._root, is_new=path not in signatures)
                    self._written_paths.add(str(path))

    def save_trace(self, _: Any = None) -> None:
        self._call_guarded(self._record_modifications)
        modules = sorted({name.partition(".")[0] for name in list(sys.modules)})
        trace = {"read": {**self._read_hashes}, "written": [*self._written_paths]}
        trace |= {"modules": modules, "untraced": sorted(self._untraced)}
        (self._stage / TRACE).write_text(json.dumps(trace))


def _decode_path(name: Any) -> str | None:
    """Convert a path or a `file:` URI to a string; None for a file descriptor or a buffer."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(name)
    return url2pathname(name, require_scheme=True) if name.startswith("file:") else name


def _is_under(path: Path, *directories: Path | str) -> bool:
    """Like `Path.is_relative_to`, which is too slow to call for every event."""
    return f"{path}{os.sep}".startswith(tuple(f"{each}{os.sep}" for each in directories))


def _get_signatures(path: Path) -> dict[Path, files.Signature | None]:
    return {each: files.get_signature(each) for each in (path, *path.rglob("*"))}


def _list_callers() -> list[str]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}" for frame in frames]


def _list_global_names(code: CodeType) -> set[str]:
    nested = (_list_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return {name.partition(".")[0] for name in code.co_names}.union(*nested)


def _list_code_packages(task: Any) -> set[str]:
    """Return the top-level packages of all functions and classes that `task` holds."""
    values: list[Any] = []
    pickler = cloudpickle.Pickler(io.BytesIO())
    pickler.persistent_id = values.append  # called with every object
    pickler.dump(task)
    modules = (str(each.__module__) for each in values if isinstance(each, FunctionType | type))
    return {module.partition(".")[0] for module in modules}


def _wrap_function(module: Any, name: str, callback: Callable[[Any, Any], None]) -> None:
    """Make `module.name` call `callback` with its result and its first argument."""
    function = getattr(module, name)

    @wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        callback(result, arguments[0] if arguments else next(iter(keywords.values())))
        return result

    call_function.__module__ = module.__name__  # so that it is still pickled by reference
    setattr(module, name, call_function)


def _format_warning_without_path(message: Any, category: type, *_: Any, **__: Any) -> str:
    return f"{category.__name__}: {message}\n"


def load_ipython_extension(shell: Any) -> None:
    gc.set_threshold(20_000)  # at the default, collection takes a tenth of a short notebook's time
    tracer = _Tracer(Path(os.environ[STAGE_VARIABLE]))
    tracer.save_trace()  # for a notebook with no code cells
    sys.addaudithook(tracer.handle_audit_event)
    for name, access in _EXISTENCE_TESTS.items():
        _wrap_function(os.path, name, partial(tracer.handle_existence_test, access))
    _wrap_function(os.path, "expanduser", tracer.handle_expanded_path)
    for module in (sqlite3, sqlite3.dbapi2):
        _wrap_function(module, "connect", tracer.trace_connection)
    shell.events.register("pre_run_cell", tracer.update_thread_count)
    shell.events.register("post_run_cell", tracer.save_trace)
    warnings.formatwarning = _format_warning_without_path
