"""Translates an exported graph of ATen operations into a graph of the library."""

from . import rules
from .interpreter import FixedBatchError, Imported, RefusedError, import_graph
from .symbols import DATA_DEPENDENT

__all__ = ["DATA_DEPENDENT", "FixedBatchError", "Imported", "RefusedError", "import_graph", "rules"]
