"""Content digests, which identify cached results and stored files."""

import hashlib
import json
import re
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

DIGEST_LENGTH = 20


def compute_digest(*parts: Any) -> str:
    """Return a SHA-256 prefix of JSON values, dataclasses and arrays. Key order and 1 versus 1.0 are ignored."""
    normalized_parts = json.loads(json.dumps(parts, default=_to_jsonable), parse_float=_parse_number)
    return hashlib.sha256(json.dumps(normalized_parts, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def is_digest(text: object) -> bool:
    """Return whether `text` has the format of a digest. An id must pass this check before it is used in a path."""
    return isinstance(text, str) and re.fullmatch(f"[0-9a-f]{{{DIGEST_LENGTH}}}", text) is not None


def _to_jsonable(value: Any) -> Any:
    """Return a JSON-serializable representation of a NumPy scalar, a dataclass, or a sparse or dense array."""
    if isinstance(value, np.generic):
        return value.item()
    if is_dataclass(value):
        return vars(value)
    if sparse.issparse(value):
        return [value.shape, value.data, value.indices, value.indptr]
    if value.dtype == object:
        # Ids and labels may mix strings, numbers and missing values. The hash of pandas may change between versions.
        elements = np.where(pd.isna(value), np.array(None), value).tolist()
        return hashlib.sha256(json.dumps(elements, default=str).encode()).hexdigest()
    return [value.shape, str(value.dtype), hashlib.sha256(np.ascontiguousarray(value).view(np.uint8).data).hexdigest()]


def _parse_number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value
