"""Export of what an embedding changes, as JSON-compatible values."""

from typing import Any

from dimlens.core.diagnostics.changes import Changes


def changes_to_json(changes: Changes) -> dict[str, Any]:
    """Return `changes` without each row's count, which the per-point CSV has. A neighbor has its index and caption."""
    rows = changes.rows.reset_index().to_dict("records")
    for row in rows:
        for side in ("before", "after"):
            row[side] = [{"row": index, "caption": changes.captions[index]} for index in row[side]]
    return {
        "classes": changes.classes.reset_index().to_dict("records"),
        "rows": rows,
        "pairs": changes.pairs.to_dict("records"),
        "tested_pair_count": changes.tested_pair_count,
        "adjacent_pair_count": changes.adjacent_pair_count,
        "untestable_pair_count": changes.untestable_pair_count,
        "estimate": changes.estimate,
    }
