import json
import sqlite3
import sys
from contextlib import closing

import pandas as pd
import pyreadstat
import pytest

from analysis.workflow import dependencies, notebooks, planning

# Resolves lazy names in two cells, and then lists the package's modules that Python has loaded.
CELLS = (
    "import analysis as an\nan.Exhibits('mine')",
    "import pandas as pd\nan.Choices(pd.DataFrame({'y': [0, 1], 'x': [1, 2]}), outcome='y', x='x')",
    """
import json, pathlib, sys
package = pathlib.Path(an.__file__).parent
modules = [module for name, module in list(sys.modules.items()) if name.split(".")[0] == "analysis"]
names = [pathlib.Path(module.__file__).relative_to(package).as_posix() for module in modules]
pathlib.Path("../modules.json").write_text(json.dumps(names))
""",
)


@pytest.mark.slow
def test_record_lists_exactly_the_imported_package_modules(study):
    study.write_notebook("a", "", *CELLS)
    study.run_command()
    inputs = json.loads(study.read_text("figures/records/a.json"))["inputs"]
    recorded = {name.removeprefix("package:") for name in inputs if name.endswith(".py")}
    assert recorded == set(json.loads(study.read_text("modules.json")))
    assert {"__init__.py", "core/__init__.py", "core/paths.py", "workflow/exhibits.py"} <= recorded
    assert "workflow/cli.py" not in recorded


# Each reader's cell, by the name of the file that it reads from `directory`.
TRACED_READERS = {
    "pandas.parquet": "pd.read_parquet(path)",
    "pandas.sav": "pd.read_spss(path)",
    "pandas.feather": "pd.read_feather(path)",
    "pyreadstat.sav": "pyreadstat.read_sav(filename_path=str(path))",
    "table.parquet": "pq.read_table(str(path))",
    "file.parquet": "pq.ParquetFile(path).read()",
    "uri.parquet": "pq.read_table(path.as_uri())",
    "arrow.csv": "pyarrow.csv.read_csv(str(path))",
    "mapped.csv": "pyarrow.memory_map(str(path)).read()",
    "native.csv": "pyarrow.OSFile(str(path)).read()",
    "partitions/a/0.parquet": "pd.read_parquet(path.parent.parent)",
    "dataset/0.parquet": "pyarrow.dataset.dataset(path.parent).to_table()",
    "plain.db": "sqlite3.connect(path).execute('select * from t').fetchall()",
    "read only.db": "sqlite3.connect(f'{path.as_uri()}?mode=ro', uri=True).execute('select 1')",
    "relative.db": "sqlite3.connect(f'file:{os.path.relpath(path)}?mode=ro', uri=True)",
    "attached.db": "sqlite3.connect(':memory:').execute(f\"attach '{path}' as other\")",
    "tested.csv": "path.exists()",
}
IMPORTS = """
import os, pathlib, sqlite3
import pandas as pd, pyarrow.csv, pyarrow.dataset, pyarrow.parquet as pq, pyreadstat
"""


def write_table(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"x": [value]})
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as connection:
            table.to_sql("t", connection, if_exists="replace")
    elif path.suffix == ".sav":
        pyreadstat.write_sav(table, path)
    else:
        getattr(table, f"to_{path.suffix[1:]}")(path)


def load_status(study, name):
    notebook = notebooks.find_notebooks(study.root)[name]
    return dependencies.load_status(notebook, planning.OutputPaths(study.root), {})


@pytest.fixture(scope="module")
def reader_directories(module_study, tmp_path_factory):
    """The directories from which the module's study has read one file with each reader."""
    directories = {"inside": module_study.root / "data", "outside": tmp_path_factory.mktemp("data")}
    cells = []
    for directory in directories.values():
        for name, source in TRACED_READERS.items():
            write_table(directory / name, 1.0)
            cells.append(f"path = pathlib.Path({str(directory)!r}) / {name!r}\n{source}")
    module_study.write_notebook("a", "", IMPORTS, *cells)
    module_study.run_command()
    return directories


@pytest.mark.slow
@pytest.mark.parametrize("location", ["inside", "outside"])
@pytest.mark.parametrize("name", TRACED_READERS)
def test_changed_input_is_detected_with_any_reader(
    module_study, reader_directories, location, name
):
    path, status = reader_directories[location] / name, load_status(module_study, "a")
    assert dependencies.get_run_reason(status) is None and not status.record.written
    original = path.read_bytes()
    write_table(path, 2.0)
    reason = load_status(module_study, "a").stale_reason
    path.write_bytes(original)
    assert reason.startswith("data changed") and path.name in reason


@pytest.mark.slow
def test_new_partition_is_detected(module_study, reader_directories):
    write_table(path := reader_directories["outside"] / "partitions/a/1.parquet", 2.0)
    reason = load_status(module_study, "a").stale_reason
    path.unlink()
    assert reason.startswith("data changed")


UNTRACED_SOURCES = {
    "import os; os.system('echo')": "a child process",
    "!echo": "a child process",
    "import multiprocessing as m\nwith m.Pool(1) as pool: pool.map(abs, [1])": "a child process",
    "from concurrent.futures import ProcessPoolExecutor\n"
    "with ProcessPoolExecutor(1) as pool: pool.submit(abs, 1).result()": "a child process",
    "import multiprocessing as m\nm.get_context('spawn').Pool(1).terminate()": "a child process",
    "import joblib\njoblib.Parallel(2)([joblib.delayed(abs)(1)] * 2)": "a child process",
    "def submit():\n    from dask.distributed import Client": "its own code on a Dask cluster",
    "def read():\n    import python_calamine": "the compiled code of python_calamine",
    "def read():\n    pyarrow.fs.LocalFileSystem()": "the compiled code of LocalFileSystem",
    "import greenlet": "the compiled code of greenlet",
    "import socket\nwith socket.create_server(('127.0.0.1', 0)) as server:\n"
    "    socket.create_connection(server.getsockname()).close()": "the network",
}


@pytest.mark.slow
def test_untraced_routes_are_recorded(study):
    for index, source in enumerate(UNTRACED_SOURCES):
        study.write_notebook(str(index), "", source)
    study.run_command()
    for index, expected in enumerate(UNTRACED_SOURCES.values()):
        assert expected in load_status(study, str(index)).record.untraced


@pytest.mark.slow
def test_dependencies_of_this_package_use_no_untraced_route(study, tmp_path):
    imports = "import numba, numpy.testing, rdata, seaborn, statsmodels.api, analysis as an"
    simulation = "an.replicate(lambda generators: {'n': [1] * len(generators)}, 4, seed=0, chunk=1)"
    relative_read = "import os; open(os.path.relpath(numba.__file__)).close()"  # as Numba does
    study.write_notebook("a", "", imports, simulation, relative_read)
    study.run_command(MPLCONFIGDIR=str(tmp_path / "fonts"))  # rebuilds the font cache
    status = load_status(study, "a")
    assert dependencies.get_run_reason(status) is None
    assert not any(status.run.outside_inputs.values())


@pytest.mark.slow
def test_notebook_with_child_process_runs_every_time_and_fails_check(study, tmp_path):
    (tmp_path / "n").write_text("1")
    command = [sys.executable, "-c", f"print(open({str(tmp_path / 'n')!r}).read())"]
    source = f"an.Exhibits('mine').number('n', int(subprocess.check_output({command})))"
    study.write_notebook("a", "", "import subprocess, analysis as an", source)
    assert study.run_command().count("a runs") == 1
    (tmp_path / "n").write_text("2")
    assert "cannot be checked" in study.run_command("--check", expect_failure=True)
    assert "a runs because it uses a child process" in study.run_command()
    assert r"{\mineN}{2}" in study.read_text("figures/numbers.tex")


READING_TASK = """
import functools, analysis as an
def read_number(generators, path):
    return {{"n": [int(open(path).read())]}}
task = functools.partial(read_number, path={path!r})
an.Exhibits("mine").number("n", an.replicate(task, 1, seed=0)["n"][0])
"""


@pytest.mark.slow
def test_only_the_authors_task_on_a_cluster_makes_a_notebook_run_every_time(study, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "n").write_text("1")
    study.write_notebook("own", "", READING_TASK.format(path=str(tmp_path / "n")))
    library_call = "an.estimator_study(['t2-t2'], sizes=[20], samples=10)"
    study.write_notebook("library", "", "import analysis as an", library_call)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        study.run_command("--scheduler", cluster.scheduler_address)
        (tmp_path / "n").write_text("2")
        assert "own cannot be checked" in study.run_command("--check", expect_failure=True)
        output = study.run_command("--scheduler", cluster.scheduler_address)
    assert "own runs because it uses its own code on a Dask cluster" in output
    assert "library is up to date" in output
    assert r"{\mineN}{2}" in study.read_text("figures/numbers.tex")


@pytest.mark.slow
def test_time_zones_and_fonts_are_not_inputs(study, tmp_path):
    (tmp_path / "zoneinfo").mkdir()
    paths = [tmp_path / "zoneinfo" / "UTC", tmp_path / "Serif.ttf"]
    for path in paths:
        path.touch()
    study.write_notebook("a", "", *(f"open({str(path)!r}).close()" for path in paths))
    study.run_command()
    readme = study.read_text("build/report/REPLICATION.md")
    assert "| UTC" not in readme and "Serif" not in readme
