"""Writes the fuzzers' first inputs, into a folder for each."""

import io
import sys
from pathlib import Path

import numpy as np
from google.protobuf.json_format import ParseDict
from tritonclient.grpc.service_pb2 import ModelInferRequest

from poolserve.v1.service_pb2 import RunRequest

NATIVE = {
    "id": "a",
    "inputs": [
        {"name": "x", "dtype": "INT8", "shape": [2, 3], "data": "AQIDBAUG"},
        {"name": "m", "handle": "h"},
        {"name": "w", "shared": {"region": "r", "offset": 8}},
    ],
    "pipelines": [{"name": "y", "steps": [{"fn": "LP", "p": 3, "pool": {"kernel": [2]}}]}],
}
INFERENCE = {
    "model_name": "adhoc",
    "parameters": {"steps": {"string_param": "[]"}},
    "inputs": [
        {"name": "x", "datatype": "FP32", "shape": [2], "contents": {"fp32_contents": [1, 2]}},
        {"name": "m", "datatype": "INT8", "shape": [1], "contents": {"int_contents": [-1]}},
    ],
    "raw_input_contents": ["AQID", ""],
}


def npy(dtype: str, order: str, version: int) -> bytes:
    array = np.arange(24).astype(dtype).reshape(2, 3, 4)
    file = io.BytesIO()
    np.lib.format.write_array(
        file, np.asfortranarray(array) if order == "F" else array, (version, 0)
    )
    return file.getvalue()


if __name__ == "__main__":
    seeds = {
        "wire": [
            ParseDict(NATIVE, RunRequest()).SerializeToString(),
            ParseDict(INFERENCE, ModelInferRequest()).SerializeToString(),
        ],
        "npy": [npy("<f4", "C", 1), npy(">i2", "F", 2), npy("?", "F", 3), npy(">f8", "C", 1)],
        "request": [number.to_bytes(4, "big") for number in range(256)],
    }
    for name, inputs in seeds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            (folder / f"seed-{number}").write_bytes(data)
