"""Demo datasets and their stored embeddings."""

from dimlens.core.demos.datasets import DEMOS, Demo
from dimlens.core.demos.embeddings import store_demo_embeddings

__all__ = ["DEMOS", "Demo", "store_demo_embeddings"]
