"""Principal component analysis."""

from typing import Annotated

from dimlens.core.projections.declaration import COMPONENTS_HELP, FitContext, Range, declare_method
from dimlens.core.projections.mds import cmds
from dimlens.core.projections.solvers.components import add_metric_note, compute_principal_components
from dimlens.core.utils.arrays import Array


@declare_method("PCA", cite="Pearson 1901; Hotelling 1933", min_rows=2)
def pca(fit: FitContext, *, n_components: Annotated[int, Range(1, 4096, COMPONENTS_HELP)] = 2) -> Array:
    """The linear projection that keeps the most variance. It never stretches a distance, but distant rows can land on
    each other. It uses Euclidean geometry; for a distance matrix it is classical MDS.
    """
    if fit.space.points is None:
        fit.notes.append("A distance matrix has no columns, so this map is classical MDS, its counterpart of PCA.")
        return cmds.compute(fit, n_components=n_components)
    add_metric_note(fit)
    max_rank = min(fit.space.n - 1, fit.space.points.shape[1])
    return compute_principal_components(fit, fit.clamp_component_count(n_components, max_rank))
