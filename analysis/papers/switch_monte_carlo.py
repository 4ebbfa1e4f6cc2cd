"""`find_switch` beside the three methods of `switch_points`, on the same simulated choices."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Final

import numpy as np
import pandas as pd

from analysis.core.parallel import Arrays, Seed, replicate
from analysis.core.paths import get_bundled_directory
from analysis.switch.candidates import switch_points
from analysis.switch.changepoint.design import SwitchDesign
from analysis.switch.changepoint.find import find_switch
from analysis.switch.choices import Choices
from analysis.switch.smoothing.resampling import bootstrap
from analysis.switch.smoothing.smooth import smooth

METHODS: Final = ("find_switch", "gradient", "youden", "cumulative")


def compare_methods(
    designs: Mapping[Any, SwitchDesign],
    participants: int,
    *,
    bandwidth: Any = None,
    level: float = 0.9,
    samples: int = 100,
    draws: int = 200,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Return each method's RMSE, mean interval width and coverage, over groups and samples.

    `designs` has one for each group, by its label; the same participants appear in every group.
    `bandwidth` is that of the kernel curve that the paper's methods read, and `draws` is the size
    of their bootstrap. An open end counts as far as the end of the range of x. `missing` is the
    share of groups that got no estimate, which the RMSE leaves out.
    """
    task = partial(
        _simulate_studies, dict(sorted(designs.items())), participants, bandwidth, level, draws
    )
    found = replicate(task, samples, seed=seed, chunk=5, label="samples")["found"]
    estimate, lower, upper = np.moveaxis(found, -1, 0)  # each [sample, method, group]
    truth, low, high = np.transpose([(d.switch, *d.limits) for _, d in sorted(designs.items())])
    width = np.clip(upper, low, high) - np.clip(lower, low, high)
    return pd.DataFrame(
        {
            "method": METHODS,
            "rmse": np.sqrt(np.nanmean((estimate - truth) ** 2, axis=(0, 2))),
            "interval_width": np.nanmean(width, axis=(0, 2)),
            "coverage": ((lower <= truth) & (truth <= upper)).mean(axis=(0, 2)),
            "open": np.isinf(upper - lower).mean(axis=(0, 2)),
            "missing": np.isnan(estimate).mean(axis=(0, 2)),
        }
    )


def _simulate_studies(
    designs: Mapping[Any, SwitchDesign],
    participants: int,
    bandwidth: Any,
    level: float,
    draws: int,
    generators: Sequence[np.random.Generator],
) -> Arrays:
    found = []
    repeated = any(design.rows_each > 1 for design in designs.values())
    for generator in generators:
        data = pd.concat(
            design.sample(participants, seed=generator).assign(group=label)
            for label, design in designs.items()
        )
        cluster = "participant" if repeated else None
        choices = Choices(data, outcome="choice", x="x", group="group", cluster=cluster)
        drawn = bootstrap(
            smooth(choices, "kernel", bandwidth=bandwidth), draws=draws, seed=generator
        )
        tables = [find_switch(choices, level=level).tidy()]
        tables += [switch_points(drawn, method, level=level).tidy() for method in METHODS[1:]]
        found.append([table[["estimate", "lower", "upper"]].to_numpy(float) for table in tables])
    return {"found": np.array(found)}


def load_reference_widths() -> pd.Series:
    """Read the median interval widths of release 0.1.0, by truth, design and rows."""
    path = get_bundled_directory() / "data" / "switch_widths_0.1.0.csv"
    return pd.read_csv(path, index_col=["truth", "design", "rows"]).median_width
