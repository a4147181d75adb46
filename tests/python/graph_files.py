"""Reads and edits graph files without stepc."""

import json

from safetensors import safe_open
from safetensors.torch import save_file


def read(path):
    """The metadata, the graphs in it and the tensors."""
    with safe_open(path, "pt") as file:
        metadata, names = file.metadata(), file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
    return metadata, json.loads(metadata["stepc_graph"]), tensors


def edit(source, target, change):
    """`change` takes the metadata and the tensors."""
    metadata, _, tensors = read(source)
    change(metadata, tensors)
    save_file(tensors, target, metadata)
    return target


def roles(graph):
    return {call[1]: call[2] for call in graph["calls"] if call[0] == "variable"}


def calls_of(graph, builder):
    return [call[1:] for call in graph["calls"] if call[0] == builder]
