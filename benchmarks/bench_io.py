"""Compare `read_table` with pandas, and measure how it scales."""

import string
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Comparison, measure_cpu_seconds, measure_scaling

import analysis as an

WIDE_SHAPE = (500, 3000)


def generate_words(rng, length=10):
    letters = rng.choice(list(string.ascii_lowercase), (*WIDE_SHAPE, length))
    return letters.view(f"U{length}")[..., 0]


def compare_wide_table(description, texts):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "survey.csv")
        pd.DataFrame(texts).add_prefix("q").to_csv(path, index=False)
        ours, table = measure_cpu_seconds(lambda: an.read_table(path))
        theirs, expected = measure_cpu_seconds(lambda: pd.read_csv(path))
    difference_count = (table.to_numpy() != expected.to_numpy()).sum()
    return Comparison(
        f"`read_table`, 500 rows by 3,000 columns of {description}",
        "`pandas.read_csv`",
        target=0.333,
        ours=ours,
        theirs=theirs,
        agreement=f"{difference_count:,} cells differ",
        agrees=not difference_count,
    )


def generate_comparisons():
    rng = np.random.default_rng(0)
    labels = rng.choice(["agree", "disagree", "neutral", "no answer"], WIDE_SHAPE)
    yield compare_wide_table("labels", labels)
    yield compare_wide_table("distinct words", generate_words(rng))


def generate_scalings():
    with tempfile.TemporaryDirectory() as directory:

        def prepare_read(row_count):
            rng, path = np.random.default_rng(0), Path(directory, "visits.csv")
            table = {
                "x": rng.normal(size=row_count),
                "clinic": rng.choice(["East", "West"], row_count),
            }
            pd.DataFrame(table).to_csv(path, sep=";", decimal=",", index=False)
            return lambda: an.read_table(path)

        yield measure_scaling(
            "`read_table`, CSV with decimal commas", prepare_read, 100_000, "rows"
        )
