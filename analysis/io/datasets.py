"""Example data, by name."""

import os
from importlib.util import find_spec
from pathlib import Path

lazy import pandas as pd
lazy import pooch

from analysis.core import files, paths, validation
from analysis.core.exceptions import DataUnavailable
lazy from analysis.io.reader import read_table

CDFQUANTREG_FILE = "cdfqrExampleData.rdata"
CDFQUANTREG_URL = (
    f"https://raw.githubusercontent.com/cran/cdfquantreg/1.3.1-2/data/{CDFQUANTREG_FILE}"
)
CDFQUANTREG_SHA256 = "4964e05fe5315587767fb1a59aba373d6a73985e2577b674fcc6196adf58df34"
_CDFQUANTREG_TABLES = {
    "ipcc": "IPCC",
    "ambiguity": "Ambdata",
    "juror": "JurorData",
    "anxiety_stress": "AnxStrData",
    "extreme_events": "ExtEvent",
    "yoon": "yoon",
}
_CAUSALDATA_TABLES = {
    "gov_transfers": "Government_Transfers_RDD_Data.csv",
    "mortgages": "fetter_mortgages.csv",
}
NAMES = ("topup", *_CDFQUANTREG_TABLES, *_CAUSALDATA_TABLES)


def load(name: str) -> pd.DataFrame:
    """Load an example data set. data/README.md gives the source and licence of each.

    Those of R's cdfquantreg come from the directory ANALYSIS_DATA_DIR, or else are downloaded
    once and checked by hash.

    Parameters
    ----------
    name : str
        "topup" (stand-in data), "gov_transfers", "mortgages", or one of cdfquantreg's: "ipcc",
        "ambiguity", "juror", "anxiety_stress", "extreme_events", "yoon".

    Returns
    -------
    pandas.DataFrame
        A new copy of the data set.

    Raises
    ------
    DataUnavailable
        If the file is neither on this computer nor downloadable.

    Examples
    --------
    >>> len(an.load("topup"))
    500
    """
    validation.check_option("name", name, NAMES)
    if name == "topup":
        return pd.read_csv(paths.get_bundled_directory() / "data" / "topup.csv")
    if name in _CAUSALDATA_TABLES:
        return read_table(_find_causaldata_file(name))
    return read_table(fetch_cdfquantreg_file(), table=_CDFQUANTREG_TABLES[name])


def _find_causaldata_file(name: str) -> Path:
    # Importing causaldata would import all of statsmodels, so only its directory is looked up.
    package = find_spec("causaldata")
    if package is None or package.origin is None:
        raise DataUnavailable(f"{name!r} comes with the package causaldata: pip install causaldata")
    return Path(package.origin).parent / name / _CAUSALDATA_TABLES[name]


def fetch_cdfquantreg_file() -> Path:
    """Return cdfquantreg's data file from ANALYSIS_DATA_DIR or the cache, or download it."""
    download_directory = paths.get_cache_directory() / "data"
    data_directory = paths.get_directory_from_env("ANALYSIS_DATA_DIR")
    if data_directory and (local_path := data_directory / CDFQUANTREG_FILE).is_file():
        if files.hash_path(local_path) != CDFQUANTREG_SHA256:
            raise ValueError(
                f"{local_path} is not the file at {CDFQUANTREG_URL}: its hash differs."
            )
        return local_path
    advice = f"Download {CDFQUANTREG_URL} into a directory, and set ANALYSIS_DATA_DIR to it."
    if os.environ.get("ANALYSIS_OFFLINE") and not (download_directory / CDFQUANTREG_FILE).is_file():
        raise DataUnavailable(f"{CDFQUANTREG_FILE} is missing and the run is offline. {advice}")
    pooch.get_logger().setLevel("WARNING")
    try:
        source, downloader = (CDFQUANTREG_URL, CDFQUANTREG_SHA256), pooch.HTTPDownloader(timeout=15)
        pooch.retrieve(*source, CDFQUANTREG_FILE, download_directory, downloader=downloader)
    except (OSError, ValueError) as error:
        raise DataUnavailable(f"{CDFQUANTREG_FILE} could not be downloaded. {advice}") from error
    return download_directory / CDFQUANTREG_FILE
