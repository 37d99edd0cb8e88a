"""A compact model as an ONNX graph, with one input for each column."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from steadfit.cascade.export.program import require_exportable, write_model
from steadfit.cascade.model import CascadeModel
from steadfit.cascade.nodes.forest import Forest
from steadfit.core.data.columns import unused_name

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "minimum": "Min",
    "maximum": "Max",
    "floor": "Floor",
    "rint": "Round",
    "exp": "Exp",
}
_ML = "ai.onnx.ml"
# Old enough for the runtimes that are in service.
_OPSETS, _IR_VERSION = {"": 17, _ML: 3}, 8


def onnx_model(model: CascadeModel) -> bytes:
    """Return a compact model as the content of an ONNX file.

    The graph's output is `prediction`, of shape (n,), or `probabilities`, of shape (n, classes).
    """
    fit, classes = require_exportable(model), model.summary().get("classes")
    writer = _OnnxWriter([*fit.encoding.names, *fit.raw_columns])
    results = write_model(fit, writer)
    name = unused_name("probabilities" if classes else "prediction", writer.taken)
    last = writer.side_by_side(results) if classes else results[0]
    writer.nodes.append(helper.make_node("Identity", [last], [name]))
    shape: list[Any] = ["rows", len(classes)] if classes else ["rows"]
    output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
    graph = helper.make_graph(writer.needed(name), "steadfit", writer.inputs, [output])
    opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
    proto = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="steadfit"
    )
    helper.set_model_props(proto, {"classes": json.dumps(list(classes))} if classes else {})
    return bytes(proto.SerializeToString())


class _OnnxWriter:
    """Collects the inputs and nodes of an ONNX graph, as a `ProgramWriter`."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.taken = set(columns)
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []

    def number(self, column: str, meaning: str) -> str:
        return self._input(column, TensorProto.DOUBLE, meaning)

    def code(self, column: str, codes: dict[str, int], unseen: int) -> str:
        return self._node(
            "LabelEncoder",
            self._input(column, TensorProto.STRING, "a label"),
            domain=_ML,
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=unseen,
        )

    def look_up(self, table: np.ndarray, code: str) -> str:
        return self._node("Gather", self._constant(np.float64(table)), code)

    def apply(self, function: str, *arguments: str | float) -> str:
        given = [a if isinstance(a, str) else self._constant(np.float64(a)) for a in arguments]
        if function in _OPERATORS:
            return self._node(_OPERATORS[function], *given)
        if function == "equal":
            return self._double(self._node("Equal", *given))
        single = self._node("Cast", given[0], to=TensorProto.FLOAT)
        if function == "filled":
            zero = self._constant(np.float64(0))
            return self._node("Where", self._node("IsNaN", single), zero, given[0])
        # Not every runtime has a cosine in double precision.
        return self._double(self._node("Cos", single) if function == "cos" else single)

    def forest(self, forest: Forest, features: Sequence[str]) -> str:
        nodes = np.arange(len(forest.value))
        tree, leaf = np.searchsorted(forest.roots, nodes, "right") - 1, forest.children[:, 0] == 0
        own = nodes - forest.roots[tree]
        left, right = np.where(leaf, 0, own + forest.children.T).tolist()
        total = self._node(
            "TreeEnsembleRegressor",
            self.side_by_side(features),
            domain=_ML,
            n_targets=1,
            nodes_treeids=tree.tolist(),
            nodes_nodeids=own.tolist(),
            nodes_featureids=forest.feature.tolist(),
            nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_values=forest.value.tolist(),
            nodes_truenodeids=left,
            nodes_falsenodeids=right,
            nodes_missing_value_tracks_true=forest.missing_left.astype(int).tolist(),
            target_treeids=tree[leaf].tolist(),
            target_nodeids=own[leaf].tolist(),
            target_ids=[0] * int(leaf.sum()),
            target_weights=forest.value[leaf].tolist(),
        )
        return self._node("Squeeze", self._double(total), self._constant(np.array([1])))

    def side_by_side(self, names: Sequence[str]) -> str:
        axis = self._constant(np.array([1]))
        return self._node("Concat", *(self._node("Unsqueeze", n, axis) for n in names), axis=1)

    def needed(self, output: str) -> list[Any]:
        """Return the graph nodes that the output depends on. A runtime warns of unused nodes."""
        wanted, kept = {output}, []
        for node in reversed(self.nodes):
            if node.output[0] in wanted:
                wanted.update(node.input)
                kept.append(node)
        return kept[::-1]

    def _input(self, column: str, kind: int, meaning: str) -> str:
        self.inputs.append(helper.make_tensor_value_info(column, kind, ["rows"], meaning))
        return column

    def _constant(self, values: Any) -> str:
        return self._node("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def _double(self, name: str) -> str:
        return self._node("Cast", name, to=TensorProto.DOUBLE)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = unused_name(f"t{len(self.nodes)}", self.taken)
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
