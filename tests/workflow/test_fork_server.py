"""A forked kernel behaves as one that imports its libraries itself."""

import nbformat
import pytest

pytestmark = pytest.mark.slow


def read_output(path):
    return nbformat.read(path, 4).cells[-1].outputs[0]


def test_kernels_do_not_share_random_state(study):
    source = "import numpy as np, random; print(np.random.random(), random.random())"
    paths = [study.write_notebook(name, "", source) for name in "abcd"]
    study.run_command()
    assert len({number for path in paths for number in read_output(path).text.split()}) == 8


def test_libraries_have_their_notebook_defaults(study):
    table = study.write_notebook(
        "a", "", "import pandas; print(pandas.options.display.max_columns)"
    )
    plot = study.write_notebook("b", "", "import matplotlib.pyplot as plt; plt.plot([1, 2]);")
    study.run_command(MPLBACKEND="")
    assert read_output(table).text == "20\n" and "image/png" in read_output(plot).data


def test_matplotlibrc_beside_the_notebook_applies_and_is_an_input(study):
    source = "import matplotlib; print(matplotlib.rcParams['lines.linewidth'])"
    path = study.write_notebook("a", "", source)
    for width in (7.0, 8.0):
        path.with_name("matplotlibrc").write_text(f"lines.linewidth: {width}")
        study.run_command()
        assert read_output(path).text == f"{width}\n"


def test_file_left_open_is_flushed(study):
    study.write_notebook("a", "", "file = open('../out.txt', 'w'); file.write('text')")
    study.run_command()
    assert study.read_text("out.txt") == "text"
