"""Selection and construction of the reference space that embeddings are compared with."""

from dimlens.core.preprocessing.reference import SCALE_NAMES, ReferenceConfig, revise_options
from dimlens.core.preprocessing.space_warnings import SpaceWarning

__all__ = ["SCALE_NAMES", "ReferenceConfig", "SpaceWarning", "revise_options"]
