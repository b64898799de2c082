"""The positions at which an embedding's rows are drawn. One that is not 2-D or 3-D borrows those of the data."""

from dimlens.core.analysis import Analysis
from dimlens.core.projections import run_projection
from dimlens.core.utils.arrays import Array
from dimlens.core.utils.formatting import format_count

# The methods that show neighborhoods best, in descending order of preference.
_PREFERRED_METHODS = ("tsne", "umap", "balanced")
# It is fast enough to run while a page is drawn.
_FALLBACK_METHOD = "pca"


def find_plot_key(analysis: Analysis, embedding_key: str) -> str | None:
    """Return the key of the ready 2-D or 3-D embedding that supplies the positions, or None for the data's PCA.

    That is the embedding itself, or else the user's first, or else a computed one.
    """
    embeddings = analysis.embeddings
    if embeddings.is_plottable(embedding_key):
        return embedding_key
    ranks = {method: rank for rank, method in enumerate((None, *_PREFERRED_METHODS))}

    def get_rank(key: str) -> int:
        spec = analysis.entries[key].spec
        return ranks.get(spec.method if spec else None, len(ranks))

    return min(filter(embeddings.is_plottable, embeddings.get_ready_keys()), key=get_rank, default=None)


def get_plot_points(analysis: Analysis, embedding_key: str) -> Array:
    """Return the (n, 2) or (n, 3) positions for a ready embedding: its own, another's, or the data's PCA."""
    if (key := find_plot_key(analysis, embedding_key)) is not None:
        return analysis.embeddings.get_points(key)
    return analysis.memory_cache.get_or_compute(
        (analysis.data.space_id, _FALLBACK_METHOD), lambda: run_projection(analysis.space, _FALLBACK_METHOD).points
    )


def describe_plot_points(analysis: Analysis, embedding_key: str) -> list[str]:
    """Return a sentence if `get_plot_points` is not the embedding's own, and otherwise an empty list."""
    embeddings, key = analysis.embeddings, find_plot_key(analysis, embedding_key)
    if key == embedding_key:
        return []
    substitute = "a PCA of the data" if key is None else f"the map {embeddings.names[key]}"
    width = format_count(embeddings.get_width(embedding_key) or 0, "column")
    return [f"{embeddings.names[embedding_key]} has {width}, so the positions are those of {substitute}."]
