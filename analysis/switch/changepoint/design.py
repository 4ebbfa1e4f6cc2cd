"""A planned or imagined study, from which choices can be drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from analysis.core.columns import MAX_ROWS
from analysis.core.parallel import Seed
from analysis.core.validation import check_integer, check_option
from analysis.switch.changepoint.sample import ChoiceRows

type Shape = Literal["probit", "logit", "gompertz", "linear"]

# Each takes the distance from the midpoint in widths, and goes from 0.1 to 0.9 within one.
_SHAPES = {
    "probit": lambda z: ndtr(2 * ndtri(0.9) * z),
    "logit": lambda z: expit(np.log(81) * z),
    "gompertz": lambda z: 0.5 ** (np.log(0.1) / np.log(0.9)) ** -np.maximum(z, -10),
    "linear": lambda z: np.clip(0.5 + 0.8 * z, 0, 1),
}
_BOUNDS = (
    dict.fromkeys(["switch", "slope", "covariate_shift"], (-np.inf, np.inf))
    | dict.fromkeys(["before", "after"], (0, 1))
    | dict.fromkeys(["width", "threshold_sd", "base_rate_sd"], (0, np.inf))
)


@dataclass(frozen=True, kw_only=True)
class SwitchDesign:
    """The values of x that participants meet, and how they are supposed to choose.

    Parameters
    ----------
    x_range : tuple of float, optional
        The range on which x is uniform. Give this or `x_values`.
    x_values : array_like, optional
        Values of x, which are dealt out evenly.
    switch : float or list of float
        The step, or the midpoint of a gradual change; or several, in rising order.
    before : float
        The event's probability well below the switch.
    after : float or list of float
        Its probability well above the switch, or above each of several.
    width : float
        The span of x that holds the middle 80% of the change; 0 is a step.
    shape : {"probit", "logit", "gompertz", "linear"}
        That of a gradual change. Gompertz's is skewed: it starts fast and ends slowly.
    slope : float
        A trend under the switch, in probability per unit of x.
    rows_each : int
        The number of choices that each participant makes.
    same_x : bool
        Whether a participant meets one value of x in all of them.
    threshold_sd : float
        How participants' own switches vary around `switch`, in units of x.
    base_rate_sd : float
        How their base rates vary, on the probit scale. The average curve stays the same.
    covariate_shift : float
        If not 0, adds a standard normal covariate that moves the curve this far per unit.

    Examples
    --------
    >>> an.SwitchDesign(x_range=(0, 100), switch=40, rows_each=10).sample(8).shape
    (80, 3)
    """

    x_range: tuple[float, float] | None = None
    x_values: Sequence[float] | np.ndarray | None = None
    switch: float | Sequence[float]
    before: float = 0.2
    after: float | Sequence[float] = 0.8
    width: float = 0.0
    shape: Shape = "probit"
    slope: float = 0.0
    rows_each: int = 1
    same_x: bool = False
    threshold_sd: float = 0.0
    base_rate_sd: float = 0.0
    covariate_shift: float = 0.0

    def __post_init__(self) -> None:
        if (self.x_range is None) == (self.x_values is None):
            raise ValueError("Give either x_range=(low, high) or x_values=[...].")
        name = "x_values" if self.x_range is None else "x_range"
        x = np.array(getattr(self, name), float)
        if x.ndim != 1 or not np.isfinite(x).all() or len(np.unique(x)) < 2:
            raise ValueError(f"{name} must hold at least two different numbers, none missing.")
        if name == "x_range" and not (len(x) == 2 and x[0] < x[1]):
            raise ValueError(f"x_range must be (low, high), not {self.x_range!r}.")
        object.__setattr__(self, name, tuple(x.tolist()))
        for name, (low, high) in _BOUNDS.items():
            value = getattr(self, name)
            is_list = name in ("switch", "after") and np.ndim(value) == 1 and len(value)
            for each in value if is_list else [value]:
                number = float(each) if isinstance(each, Real) else np.nan
                if not (np.isfinite(number) and low <= number <= high):
                    raise ValueError(f"{name} must be a number from {low} to {high}, not {each!r}.")
        if np.size(self.switch) != np.size(self.after) or (np.diff(self.switches) <= 0).any():
            raise ValueError("switch must be in rising order, with a value of after for each.")
        check_option("shape", self.shape, Shape)
        check_integer("rows_each", self.rows_each)
        if self.shape != "probit" and self.width == 0:
            raise ValueError("shape has no effect on a step: give a width.")
        if self.rows_each == 1 and (self.same_x or self.base_rate_sd):
            raise ValueError("same_x and base_rate_sd have no effect unless rows_each exceeds 1.")

    @property
    def switches(self) -> np.ndarray:
        """The location of each switch."""
        return np.array(self.switch, float, ndmin=1)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest x."""
        x = np.array(self.x_range or self.x_values)
        return x.min(), x.max()

    def probability(self, x: np.ndarray, switch: np.ndarray | float | None = None) -> np.ndarray:
        """Compute the probability of the event.

        Parameters
        ----------
        x : array_like
            Where to evaluate it.
        switch : array_like, optional
            A participant's own (first) switch; by default the design's.

        Returns
        -------
        numpy.ndarray
            The probability at each x.

        Examples
        --------
        >>> an.SwitchDesign(x_range=(0, 9), switch=4, before=0, after=1).probability([3, 5])
        array([0., 1.])
        """
        distance = np.asarray(x) - (self.switches[0] if switch is None else switch)
        distances = np.subtract.outer(distance, self.switches - self.switches[0])
        shapes = _SHAPES[self.shape](distances / self.width) if self.width else distances > 0
        changes = np.diff(np.append(self.before, self.after))
        return np.clip(self.before + shapes @ changes + self.slope * distance, 0, 1)

    def sample(self, participants: int, *, seed: Seed = 0) -> pd.DataFrame:
        """Simulate one study.

        Parameters
        ----------
        participants : int
            How many people take part.
        seed : int or numpy.random.Generator
            Seeds the simulation.

        Returns
        -------
        pandas.DataFrame
            `participant`, `x`, `choice` and any `covariate`, with `rows_each` rows for each person.

        Examples
        --------
        >>> data = an.SwitchDesign(x_values=range(10), switch=4.5).sample(100, seed=1)
        """
        check_integer("participants", participants, minimum=2, maximum=MAX_ROWS // self.rows_each)
        rows = self._draw(participants, np.random.default_rng(seed))
        columns = {"participant": rows.clusters, "x": rows.x, "choice": rows.events.astype(int)}
        return pd.DataFrame(columns | dict(zip(["covariate"], rows.covariates.T, strict=False)))

    def _draw(self, participants: int, generator: np.random.Generator) -> ChoiceRows:
        people = np.repeat(np.arange(participants), self.rows_each)
        count = participants if self.same_x else len(people)
        if self.x_range:
            x = generator.uniform(*self.x_range, count)
        else:
            values = generator.permutation(np.array(self.x_values))
            x = generator.permutation(np.resize(values, count))
        x = x[people] if self.same_x else x
        threshold, base_rate = generator.standard_normal((2, participants))[:, people]
        shifts = np.array([self.covariate_shift] if self.covariate_shift else [])
        covariates = generator.standard_normal((len(x), len(shifts)))
        switch = self.switches[0] + self.threshold_sd * threshold + covariates @ shifts
        probability = self.probability(x, switch)
        if spread := self.base_rate_sd:
            probability = ndtr(ndtri(probability) * np.hypot(1, spread) + spread * base_rate)
        events = 1.0 * (generator.random(len(x)) < probability)
        return ChoiceRows(x, events, np.ones(len(x)), people, covariates)
