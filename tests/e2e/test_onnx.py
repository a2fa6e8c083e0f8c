"""ONNX's own node tests, through the adaptor and the server."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import poolserve
from poolserve.onnx import OPERATORS, run_node


def load(path):
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


def node_tests():
    """The folders of those that are one node, of an operator that the adaptor takes."""
    for case in load_model_tests(kind="node"):
        nodes = onnx.load(Path(case.model_dir, "model.onnx")).graph.node
        if len(nodes) == 1 and nodes[0].op_type in OPERATORS:
            yield pytest.param(nodes[0], Path(case.model_dir, "test_data_set_0"), id=case.name)


NODE_TESTS = list(node_tests())


def test_the_node_tests_were_found():
    assert len(NODE_TESTS) >= 179
    assert any(len(test.values[0].output) == 2 for test in NODE_TESTS)


@pytest.mark.parametrize(("node", "folder"), NODE_TESTS)
def test_node(client, node, folder):
    outputs = run_node(client, node, *map(load, sorted(folder.glob("input_*.pb"))))
    for got, want in zip(outputs, map(load, sorted(folder.glob("output_*.pb"))), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-7)  # ONNX's own tolerances.


@pytest.mark.parametrize(
    ("op", "dtype", "attributes"),
    [
        ("ReduceMean", "int32", {}),
        ("ReduceSum", "int32", {"keepdims": 0}),
        ("ReduceSumSquare", "float32", {"noop_with_empty_axes": 1}),
        ("ReduceL1", "float32", {"noop_with_empty_axes": 1}),
        ("MaxPool", "float32", {"kernel_shape": [2, 3], "strides": [2, 1], "auto_pad": "VALID"}),
        ("LpNormalization", "float32", {"axis": 1}),
    ],
)
def test_what_the_node_tests_leave_out(client, rng, op, dtype, attributes):
    x = rng.uniform(-90, 30, (2, 3, 5, 6)).astype(dtype)
    if op == "LpNormalization":
        x *= 1e-16  # Norms below the step's default eps.
    node = onnx.helper.make_node(op, ["x"], ["y"], **attributes)
    (want,) = ReferenceEvaluator(node).run(None, {"x": x})
    np.testing.assert_allclose(run_node(client, node, x)[0], want, rtol=1e-5, strict=True)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices_count_planes(client, rng, storage_order):
    x = rng.standard_normal((2, 3, 4, 6), np.float32)
    node = onnx.helper.make_node(
        "MaxPool", ["x"], ["y", "i"], kernel_shape=[2, 2], storage_order=storage_order
    )
    y, i = run_node(client, node, x)
    np.testing.assert_array_equal((x.swapaxes(2, 3) if storage_order else x).ravel()[i], y)


def test_global_lp_pool(client, rng):
    x = rng.standard_normal((2, 3, 4, 6), np.float32)
    (y,) = run_node(client, onnx.helper.make_node("GlobalLpPool", ["x"], ["y"], p=3), x)
    np.testing.assert_allclose(y, np.cbrt((abs(x) ** 3).sum((2, 3), keepdims=True)), rtol=2e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "cause"), [("Relu", ["x"], "Relu"), ("ReduceSum", ["x", "which"], "which")]
)
def test_a_node_that_cannot_be_run_is_refused(client, op, inputs, cause):
    with pytest.raises(poolserve.Error, match=cause):
        run_node(client, onnx.helper.make_node(op, inputs, ["y"]), np.ones(3, np.float32))
