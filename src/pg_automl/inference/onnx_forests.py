"""A forest in an ONNX graph is one `TreeEnsembleRegressor`.

Its attributes list every node, which is far too much to trace. So a `Walker` leaves a placeholder
in the trace, and the attributes are written here.
"""

from __future__ import annotations

from typing import Any

import onnx
import torch
from onnx import helper

from pg_automl.models.trees.walking import PLACEHOLDER_DOMAIN, Walker

ML_DOMAIN = "ai.onnx.ml"


def write_forests(model: onnx.ModelProto) -> None:
    for node in model.graph.node:
        if node.domain == PLACEHOLDER_DOMAIN:
            attributes = _attributes(Walker.exported[node.attribute.pop().i])
            node.domain = ML_DOMAIN
            node.op_type = "TreeEnsembleRegressor"
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    for opset in [opset for opset in model.opset_import if opset.domain == PLACEHOLDER_DOMAIN]:
        model.opset_import.remove(opset)


def _attributes(walker: Walker) -> dict[str, Any]:
    trees = walker.trees
    (levels, owners) = walker.trees.levels()
    owner = torch.cat(owners)[torch.cat(levels).argsort()]
    is_leaf = trees.is_leaf()
    nodes = owner.argsort(stable=True)  # tree by tree, roots first
    sizes = owner.bincount()
    places = nodes.argsort() - (sizes.cumsum(0) - sizes)[owner]
    width = trees.leaves.shape[1]
    leaves = is_leaf.nonzero()[:, 0]
    # Most classes have no vote in a leaf. The first is listed anyway, so that no leaf is empty.
    leaf, output = ((trees.leaves != 0) | (torch.arange(width) == 0)).nonzero().T
    lefts = trees.lefts.long()
    listed = {
        "nodes_treeids": owner[nodes],
        "nodes_nodeids": places[nodes],
        "nodes_featureids": trees.features[nodes],
        "nodes_values": trees.thresholds[nodes],
        "nodes_truenodeids": (places[lefts] * ~is_leaf)[nodes],
        "nodes_falsenodeids": (places[lefts + ~is_leaf] * ~is_leaf)[nodes],
        "target_treeids": owner[leaves[leaf]],
        "target_nodeids": places[leaves[leaf]],
        "target_ids": trees.groups[owner[leaves[leaf]]] * width + output,
        "target_weights": trees.leaves[leaf, output],
    }
    modes = [b"LEAF" if ends else b"BRANCH_LEQ" for ends in is_leaf[nodes].tolist()]
    found: dict[str, Any] = {name: values.tolist() for name, values in listed.items()}
    return found | {"nodes_modes": modes, "n_targets": walker.outputs}
