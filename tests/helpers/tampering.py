"""Changing a model file as one would who knows how to mend its checksum."""

import json

from shallowfast.saving import _container


def nodes(tree):
    """Yield the parent, the key and the value of everything in a description, itself included."""
    pending = [([tree], 0)]
    while pending:
        parent, key = pending.pop()
        yield parent, key, (node := parent[key])
        if isinstance(node, dict | list):
            pending += [(node, x) for x in (node if isinstance(node, dict) else range(len(node)))]


def rewrite(path, change=None, source=None, **metadata):
    """Let `change(description, tensors)` work in place, and write the result with its checksum."""
    with open(source or path, "rb") as file:
        header = _container.read_header(file)
        tensors = _container.read_tensors(file, header)
    description = json.loads(header.metadata["model"])
    if change:
        change(description, tensors)
    metadata = header.metadata | {"model": json.dumps(description)} | metadata
    with open(path, "wb") as file:
        _container.write(file, _container.make_header(metadata, tensors), tensors)
