"""The module that each ONNX node came from."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from trtllm_lens.graph.layer_names import module_path, parse_name
from trtllm_lens.onnx_models.schema import entries, graphs_in

# torch.onnx.export(dynamo=True) numbers its nodes, and lists each one's modules, then the operator, in its metadata.
_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_QUOTED = re.compile(r"'([^']*)'")


@dataclass
class NodeModules:
    """Module paths by a node's name and by the names of its outputs, and class names by path."""

    by_node: dict[str, str] = field(default_factory=dict)
    by_output: dict[str, str] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)


def find_modules(model: Any) -> NodeModules:
    """A node that says nothing of its module is left out."""
    found = NodeModules()
    for graph in graphs_in(model.graph):
        for node in graph.node:
            metadata = entries(node.metadata_props)
            scopes = [module_path([scope]) for scope in _QUOTED.findall(str(metadata.get(_SCOPES, "")))[:-1]]
            classes = [name.rpartition(".")[2] for name in _QUOTED.findall(str(metadata.get(_CLASSES, "")))]
            found.classes.update(zip(scopes, classes, strict=False))
            candidates = [*scopes[-1:], *(parse_name(name).module for name in (node.name, *node.output[:1]))]
            module = next((candidate for candidate in candidates if candidate is not None), None)
            if module is not None:
                found.by_node[node.name] = module
                found.by_output.update(dict.fromkeys(node.output, module))
    return found
