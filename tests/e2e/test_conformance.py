"""cases.jsonl holds requests that other libraries have got wrong, with the right answers."""

import json
from pathlib import Path

import numpy as np
import pytest

import poolserve

CASES = list(map(json.loads, Path(__file__).with_name("cases.jsonl").read_text().splitlines()))
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 4e-6, "float64": 1e-12}


def array(spec):
    """Strings spell NaN and the infinities, and a lone value fills the shape."""
    values = [float(value) if isinstance(value, str) else value for value in spec["values"]]
    flat = np.array(values, spec["dtype"])
    return (
        np.broadcast_to(flat[0], spec["shape"]) if len(flat) == 1 else flat.reshape(spec["shape"])
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(client, case):
    inputs = {name: array(spec) for name, spec in case["inputs"].items()}
    if "error" in case:
        with pytest.raises(poolserve.Error) as failure:
            client.run(case["steps"], device="cpu", **inputs)
        assert failure.value.code.name == case["error"]
        return
    got, want = client.run(case["steps"], device="cpu", **inputs), array(case["expect"])
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if tolerance := TOLERANCES.get(want.dtype.name):
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)
