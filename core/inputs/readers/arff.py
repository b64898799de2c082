"""Reader of Weka's ARFF format."""

import re
from pathlib import Path

import pandas as pd

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers.dataframes import frame_to_table
from dimlens.core.inputs.readers.parse_errors import MAX_CAUSE_LENGTH, translate_parser_errors
from dimlens.core.inputs.readers.text import open_text
from dimlens.core.inputs.table import Table
from dimlens.core.utils.formatting import truncate_end

# The memory for one value as a Python object in a list, including its copies in a frame.
_BYTES_PER_VALUE = 64
_DATE_ATTRIBUTE_PATTERN = re.compile(r"(?i)^(\s*@attribute\s+(?:'.*?'|\".*?\"|\S+)\s+)date\b.*")


def read_arff(path: Path, comma: str | None) -> Table:
    # scikit-learn's copy of liac-arff, which has no wheel. SciPy's reader supports neither strings nor sparse rows.
    from sklearn.externals import _arff as arff

    with translate_parser_errors(), open_text(path) as (text, line_count):
        try:
            # The library does not support dates, which are not features anyway.
            lines = (_DATE_ATTRIBUTE_PATTERN.sub(r"\1string", line) for line in text)
            content = arff.load(lines, return_type=arff.DENSE_GEN)
            attribute_types = dict(content["attributes"])
            limits.check_shape(line_count, len(attribute_types))
            limits.check_memory(line_count * len(attribute_types) * _BYTES_PER_VALUE)
            frame = pd.DataFrame(content["data"], columns=list(attribute_types))
        except arff.ArffException as error:
            cause = truncate_end(error, MAX_CAUSE_LENGTH)
            raise InputError(f"The file is not valid ARFF ({cause}). Save it as CSV.") from error
    # Nominal attributes are classes, except that several of type {0,1} are Weka's binary features.
    nominal_values = {name: values for name, values in attribute_types.items() if isinstance(values, list)}
    binary_names = [name for name, values in nominal_values.items() if values in (["0", "1"], ["1", "0"])]
    class_names = [name for name in nominal_values if name not in binary_names or len(binary_names) == 1]
    return frame_to_table(frame.astype(dict.fromkeys(class_names, "category")), comma=comma)
