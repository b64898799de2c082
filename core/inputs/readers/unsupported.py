"""Rejection of formats that are recognized but not read, each by name and with the way to convert it."""

import re
from pathlib import Path

from dimlens.core.errors import InputError
from dimlens.core.inputs.readers.parse_errors import SUPPORTED_FORMATS_ADVICE

# A regular expression for the start of the file -> what completes "The file is". The first match applies.
_MESSAGES_BY_SIGNATURE = {
    rb"\x80[\x02-\x05]": f"a pickle, which is never loaded as it can run code. {SUPPORTED_FORMATS_ADVICE}",
    rb"X\n\x00\x00|RDX[23]": "an R data file. Save the table in R with write.csv, or a Seurat object as h5ad.",
    rb"MATLAB": "a MATLAB file. Save the matrix in MATLAB with writematrix.",
    rb"\$FL[23]@": "an SPSS file. Convert it: pandas.read_spss(path).to_csv(...).",
    rb"<stata_dta>": "a Stata file. Convert it: pandas.read_stata(path).to_csv(...).",
    rb"\x00{12}\xc2\xea\x81|HEADER RECORD\*{7}": "a SAS file. Convert it: pandas.read_sas(path).to_csv(...).",
    rb"SQLite format 3": 'an SQLite database. Export a table: sqlite3 -header -csv FILE "select * from TABLE".',
    rb"CDF[\x01\x02\x05]": "a netCDF file. Convert it: xarray.open_dataset(path).to_dataframe().to_csv(...).",
    rb'(?s)\{.*?"format" *: *"Biological Observation Matrix': (
        "BIOM 1. Convert it to BIOM 2: biom convert -i FILE -o table.biom --to-hdf5"
    ),
    # JSON Lines starts with an object whose first key is on the same line.
    rb'\{(?! *")|\[[{\[\r\n]|<\?xml|<!DOCTYPE|<html': f"JSON or markup, not a table. {SUPPORTED_FORMATS_ADVICE}",
    rb"%PDF|\x89PNG|\xff\xd8\xff": f"an image or a PDF document. {SUPPORTED_FORMATS_ADVICE}",
    rb"BZh9|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "compressed in a format other than gzip. Unpack it.",
}


def check_file_format(prefix: bytes) -> None:
    """Raise InputError if `prefix`, the start of a file, is that of an unsupported format."""
    for signature, message in _MESSAGES_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            raise InputError(f"The file is {message}")


def check_directory_format(directory: Path) -> None:
    """Raise InputError if `directory` holds one table in several files of a format that is not read."""
    if (directory / "dataset_info.json").exists() or (directory / "dataset_dict.json").exists():
        raise InputError(
            "The directory is a Hugging Face data set. Give one of its .arrow files, or save all rows of a split "
            "with datasets.load_from_disk(path).to_parquet(...)."
        )
    if any(directory.glob("*.parquet")) or any(directory.glob("*=*/")):
        raise InputError(
            "The directory is a partitioned Parquet data set. Save it as one file: "
            "pandas.read_parquet(path).to_parquet(...)."
        )
