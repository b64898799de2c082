"""The keyword index of an Analysis whose rows have a text."""

from dimlens.core.analysis import Analysis
from dimlens.core.audit.keywords import KeywordIndex
from dimlens.core.inputs.texts import find_row_texts


def get_keyword_index(analysis: Analysis) -> KeywordIndex | None:
    """Return the cached index of the rows' texts, or None if they have none."""
    if (texts := find_row_texts(analysis.dataset)) is None:
        return None
    cache_key = "keywords", analysis.data.space_id, analysis.data.metadata_id, texts.name
    return analysis.memory_cache.get_or_compute(cache_key, lambda: KeywordIndex.from_texts(texts))
