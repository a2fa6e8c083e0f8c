"""Writes the service benchmark's models into a folder, each as NAME.json and as NAME.onnx."""

import json
import sys
from pathlib import Path

import onnx.parser

EMBEDDING_STEPS = [
    {"fn": "mean", "mask": "mask", "reduce": {"axes": [1]}},
    {"fn": "l2", "normalize": {}},
]
# The masked sum as a matrix product, which ONNX Runtime runs in one pass. The graph that
# sentence-transformers exports multiplies and then sums, and is slower.
EMBEDDING_GRAPH = """(float[8, 128, 768] x, int64[8, 128] mask) => (float[8, 768] y) {
    one = Constant <value = int64[1] {1}> ()
    weights = Cast <to = 1> (mask)
    rows = Unsqueeze (weights, one)
    products = MatMul (rows, x)
    sums = Squeeze (products, one)
    counts = ReduceSum (weights, one)
    means = Div (sums, counts)
    y = LpNormalization (means)
}"""
STEM_STEPS = [{"fn": "max", "pool": {"kernel": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}}]
STEM_GRAPH = """(float[1, 64, 112, 112] x) => (float[1, 64, 56, 56] y) {
    y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)
}"""
SMALL_STEPS = [{"fn": "mean", "reduce": {"axes": [1]}}]
SMALL_GRAPH = """(float[1, 16, 64] x) => (float[1, 64] y) {
    y = ReduceMean <axes = [1], keepdims = 0> (x)
}"""


def write(path: Path, steps: object, graph: str) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')
    onnx.save(model, path.with_suffix(".onnx"))
    inputs = [
        {
            "name": value.name,
            "dtype": onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            "shape": [length.dim_value for length in value.type.tensor_type.shape.dim],
        }
        for value in model.graph.input
    ]
    description = {"inputs": inputs, "pipelines": [{"name": "y", "steps": steps}]}
    path.with_suffix(".json").write_text(json.dumps(description))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "embedding", EMBEDDING_STEPS, EMBEDDING_GRAPH)
    write(folder / "stem", STEM_STEPS, STEM_GRAPH)
    write(folder / "small", SMALL_STEPS, SMALL_GRAPH)
