"""Classification of column, row and file names by pattern."""

import re
from functools import lru_cache

# The prefix of the columns and matrices that annotation writes.
ANNOTATION_PREFIX = "dimlens"
# Names are truncated to this length before matching, since a cell may hold an entire document.
_MAX_NAME_LENGTH = 200
_ID_PATTERN = re.compile(
    r"(?:.* )?(?:id|ids|uid|uuid|guid|barcode|barcodes)|id .*|unnamed \d+|level 0|index level \d+|index|idx|ix"
    r"|row(?: ?(?:name|names|number|num|no|index))?|no|nr|#|.+ (?:no|nr|#)|key|obs(?: names)?|cell|sample|subject"
    r"|patient|participant|name|accession|identifier|[efi]id|event"
    r"|(?:sample|cell|subject|patient|case|record|serial|file|event|object) ?(?:id|name|code number|number|no|index)"
)
_CLUSTERING_PATTERN = (
    r"(?:.* )?(?:(?:meta|sub|m)?clust(?:ers?|ering)?)(?: ?(?:id|no|number|labels?|res\d*|[rk] ?\d+|\d+))?(?: \d+)*"
    r"|(?:.* )?(?:louvain|leiden|k ?means|h?dbscan|phenograph|flow ?som|gmm)(?:[ \d].*)?|.*snn res.*"
)
# In ascending order of priority as the label column.
_LABEL_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"batch|fold|split|donor|plate|replicate|condition|treatment|cohort",
        rf"{_CLUSTERING_PATTERN}|(?:orig )?ident|group(?: ?id)?|grp|type|kind|community|segment|partition",
        r"(?:.* )?(?:labels?|class|category|species|cell ?type|annotation)(?: ?(?:id|name|no|number)| \d+)?"
        r"|classes|classification|cls|target|outcome|diagnosis|digit|topic|variety|cultivar|subtype"
        r"|ground truth|pred|predicted|prediction|y (?:true|pred|train|test)|classe|klasse|clase",
    )
]
# The time at which a row was recorded. A duration, such as a reaction time, is a feature and does not match.
_TIME_PATTERN = re.compile(
    r"(?:(?:acquisition|elapsed|start|end|sampling|event) )?time(?: ?(?:point|step|index))?"
    r"(?: (?:[mun]?s|sec|seconds|min|minutes|h|hours|days|utc))?|frame|epoch|month|week|weekday|day|hour"
)
# Statistic -> the captions of a summary row that holds it. A "total" row may hold a sum, a mean or a dispersion.
_SUMMARY_PATTERNS = {
    "total": r"(?:grand |sub ?)?(?:totals?|sum|summe|gesamt|mean|average|avg|std|sd|sem?|st ?dev|variance)|total \D+"
    r"|all|overall",
    "median": r"median",
    "min": r"min|minimum",
    "max": r"max|maximum",
    "count": r"count",
}
# A substring search that cheaply rules out most cells before _SUMMARY_PATTERNS is applied.
SUMMARY_PREFILTER_PATTERN = r"(?i)total|sum|gesamt|mean|av|median|s[de]|std|dev|variance|min|max|count|all"
_REGION_CODES = {"EU", "AS", "SA", "AF", "OC", "EMEA", "APAC", "LATAM", "ASIA", "US", "ZA"}
_GENOTYPES = {"wt", "wildtype", "wild type", "wild-type", "het"}
_DATE_OR_POSTCODE_PATTERN = re.compile(
    r"(?:.* )?(?:date|time ?stamp|datetime|unix ?time|(?:created|updated) at|zip|zip ?code|postcode|postal code)"
)
# The per-cell metrics of Seurat and scanpy.
_QUALITY_CONTROL_PATTERN = re.compile(
    r"n(?:Count|Feature)_\w+|percent[._](?:mt|mito|ribo|rb|hb)|(?:S|G2M)[._][Ss]core|doublet_score"
    r"|(?:log1p_)?(?:n_genes(?:_by_counts)?|n_counts|(?:total|pct)_counts(?:_\w+)?)"
)
_METHOD_PATTERN = r"umap|t ?sne|n?mds|pcoa|(?:iso|pac|tri|dens|local) ?map|embed ?som|phate|lle|draw graph|force ?atlas"
_EMBEDDING_PATTERN = r"\w*map|\w*pca|emb|embed|embeddings?|proj|projection|layout|latent|som"
_EMBEDDING_FILE_PATTERN = r"\b(?:maps?|emb|embeddings?|proj|projections?|coords?|coordinates|layout|pca|2d)\b"
_METADATA_FILE_PATTERN = r"\b(?:meta|metadata|obs|labels?|annotations?|pheno\w*|clinical|covariates?)\b"
_SPATIAL_PATTERN = r"fov|tissue|cent(?:er|re)s?|pixels?|px|microns?|ccf|locations?|positions?|xyz?"
# Suffixes after which an axis letter needs no separator, as in UMAPx.
_METHOD_SUFFIX_PATTERN = "map|sne|mds|pca"
_AXIS_INDICES = {"x": 0, "y": 1, "z": 2, "one": 0, "two": 1, "three": 2}


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` as lowercase words: 'cellID', 'Cell_id' and 'cell.id*' all become 'cell id'."""
    separated = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name[:_MAX_NAME_LENGTH])
    return " ".join(re.findall(r"[^\W_]+|#$", separated.lower()))


def is_id(name: str) -> bool:
    return bool(_ID_PATTERN.fullmatch(normalize_name(name)))


def get_label_priority(name: str) -> int:
    """Return 0 unless `name` denotes classes, and otherwise 1 to 3, higher for a likelier label column."""
    normalized = normalize_name(name)
    priorities = (priority for priority, pattern in enumerate(_LABEL_PATTERNS, 1) if pattern.fullmatch(normalized))
    return max(priorities, default=0)


def is_date_or_postcode(name: str) -> bool:
    return bool(_DATE_OR_POSTCODE_PATTERN.fullmatch(normalize_name(name)))


def is_quality_control(name: str) -> bool:
    return bool(_QUALITY_CONTROL_PATTERN.fullmatch(name))


def is_annotation(name: str) -> bool:
    """Return whether `name` is that of a column or matrix written by dimlens."""
    return bool(re.match(rf"(?:X_)?{ANNOTATION_PREFIX}\d*_", name))


def is_clustering(name: str) -> bool:
    return bool(re.fullmatch(_CLUSTERING_PATTERN, normalize_name(name)))


def is_time(name: str) -> bool:
    return bool(_TIME_PATTERN.fullmatch(normalize_name(name)))


def is_year(name: str) -> bool:
    return normalize_name(name) in ("year", "yr")


def is_header_cell(text: str) -> bool:
    """Return whether `text` is a typical column name rather than a value."""
    normalized = normalize_name(text)
    is_known_name = is_id(text) or get_label_priority(text) > 0 or normalized in ("gene", "word", "text")
    return is_known_name and not (re.search(r"\d", normalized) or normalized == "no")


def infer_summary_statistic(caption: str) -> str | None:
    """Return "total", "median", "min", "max" or "count" if `caption` denotes that statistic, else None."""
    normalized = normalize_name(caption)
    return next((name for name, pattern in _SUMMARY_PATTERNS.items() if re.fullmatch(pattern, normalized)), None)


def find_na_like_classes(values: set[str]) -> set[str]:
    """Return which of "NA" (a region) and "null" (a genotype) are classes in a column with these unique `values`."""
    # No program writes missing values in both ways.
    has_both = {"NA", "null"} <= values
    is_region = has_both or bool(values & _REGION_CODES)
    is_genotype = has_both or ("null" in values and any(value.lower() in _GENOTYPES for value in values))
    return {value for value, is_class in (("NA", is_region), ("null", is_genotype)) if is_class}


def parse_series_name(name: str) -> tuple[str, int] | None:
    """Return the stem and number of a numbered name, as ('PC', 3) for 'PC-3', or None. x, y, z count as 0, 1, 2."""
    name = name[:_MAX_NAME_LENGTH]
    if match := re.fullmatch(r"(.*?)[\s_.\-\[(]*(\d{1,9})[\])]?", name):
        return match[1], int(match[2])
    axis_suffix_pattern = rf"(?:(.*?)(?:[\s_.\-]+|(?<={_METHOD_SUFFIX_PATTERN})))?({'|'.join(_AXIS_INDICES)})"
    if match := re.fullmatch(axis_suffix_pattern, name, re.IGNORECASE):
        return match[1] or "", _AXIS_INDICES[match[2].lower()]
    if match := re.fullmatch(r"([xyz])[\s_.\-]+(.+)", name, re.IGNORECASE):
        return match[2], _AXIS_INDICES[match[1].lower()]
    return None


def get_series_stem(name: str) -> str | None:
    """Return a numbered name without its number or axis letter, or None if it has neither."""
    stem_and_number = parse_series_name(name)
    return stem_and_number[0] if stem_and_number else None


def is_projection_method(stem: str) -> bool:
    """Return whether `stem` names a method whose output is an embedding for visualization, such as UMAP."""
    return bool(re.search(rf"(?:\b|^x)(?:{_METHOD_PATTERN})(?:\b|\d)|umap|tsne", normalize_name(stem)))


def is_coordinate(stem: str) -> bool:
    """Return whether `stem` is a generic name of coordinates, which may be an embedding or the data."""
    pattern = (
        r"(?:x )?(?:|pca?|principal component|comp|components?|dim|dimension|axis|emb|embed|embedding"
        r"|[a-z]* ?map|proj|projection|coords?|layout|spatial|dc|fa)(?: 2d)?"
    )
    return bool(re.fullmatch(pattern, normalize_name(stem)))


def is_latent_component(stem: str) -> bool:
    """Return whether `stem` names the components of a computed vector, beside which other columns are metadata."""
    pattern = r"(?:x )?(?:emb|embed|embedding|latent)"
    return is_principal_component(stem) or bool(re.fullmatch(pattern, normalize_name(stem)))


def is_principal_component(stem: str) -> bool:
    return bool(re.fullmatch(r"(?:x )?(?:pca?|principal component)", normalize_name(stem)))


def is_learned_embedding(stem: str) -> bool:
    return bool(re.fullmatch(r"(?:.* )?(?:emb|embed|embeddings?)", normalize_name(stem)))


def get_vector_priority(name: str) -> int:
    """Return a vector column's priority as the data: 0 for token ids, 2 for features or embeddings, else 1."""
    normalized = normalize_name(name)
    if re.search(r"\b(?:ids|tokens?|mask)\b", normalized):
        return 0
    return 2 if re.search(r"\b(?:emb|embeddings?|features|vectors?)\b", normalized) else 1


def is_displacement(name: str) -> bool:
    """Return whether `name` denotes displacement vectors, such as RNA velocity, rather than positions."""
    return bool(re.search(r"\b(?:velocity|velo|delta|arrows?)\b", normalize_name(name)))


def is_embedding(name: str) -> bool:
    """Return whether `name` denotes coordinates computed by a dimensionality reduction."""
    return is_projection_method(name) or bool(re.search(rf"\b(?:{_EMBEDDING_PATTERN})(?:\b|\d)", normalize_name(name)))


def is_spatial(name: str) -> bool:
    """Return whether `name` denotes physical coordinates, such as a cell's position in the tissue."""
    return bool(re.search(rf"spatial|centroid|\b(?:{_SPATIAL_PATTERN})(?:\b|\d)", normalize_name(name)))


def get_file_stem(name: str) -> str:
    """Return a file name without its extension, '.gz' and any deduplication suffix such as ' (2)'."""
    return re.sub(r"(?i)(?<=.)\.[a-z][a-z0-9]{0,6}(?:\.gz)?(?: \(\d+\))?$", "", name)


def infer_file_kind(stem: str) -> str | None:
    """Return "metadata" or "embedding" if the file name `stem` indicates that kind, else None."""
    normalized = normalize_name(stem)
    if re.search(_METADATA_FILE_PATTERN, normalized):
        return "metadata"
    return "embedding" if re.search(_EMBEDDING_FILE_PATTERN, normalized) or is_projection_method(stem) else None


def is_row_number(name: str) -> bool:
    """Return whether an id column of this name was probably generated when the table was saved."""
    return is_generated_index(name) or normalize_name(name) in ("no", "nr", "#")


def is_generated_index(name: str) -> bool:
    """Return whether `name` is a program's name for a row index, unlike the handwritten "No.", "Nr" or "#"."""
    return is_placeholder(name) or bool(re.fullmatch(r"index|idx|ix|row.*", normalize_name(name)))


def is_placeholder(name: str) -> bool:
    """Return whether `name` is what a program substitutes for the name of an unnamed index."""
    return bool(re.fullmatch(r"unnamed \d+|level 0|index level \d+|row name|column 0", normalize_name(name)))


def is_entity_id(name: str) -> bool:
    """Return whether `name` identifies an entity such as a patient, which many rows may share."""
    pattern = r"\b(?:[efiu]?id|subject|patient|participant|sample)\b"
    return bool(re.search(pattern, normalize_name(name))) and is_id(name)


def is_response_variable(name: str) -> bool:
    return normalize_name(name) in ("target", "outcome", "label", "y true", "y pred")
