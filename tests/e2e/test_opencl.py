"""The server and poolctl on an OpenCL device, which is PoCL unless the machine has a GPU."""

import collections
import json
import subprocess

import numpy as np
import pytest
import test_conformance
import test_onnx
from harness import BIN, ROOT, Server, environment, wait_until

import poolserve

# Shared with opencl_test, so that the programs are compiled once for a build.
CACHE = BIN.parent / "cache/poolserve"
ROW_SUMS = [{"fn": "sum", "reduce": {"axes": [1]}}]
ALGORITHMS = ["strip", "local_tile", "direct", "work_group", "two_stage"]

pytestmark = pytest.mark.timeout(600)


def opencl_server(*flags, **options):
    return Server("--opencl=on", f"--cache-dir={CACHE}", *flags, **options)


@pytest.fixture(scope="module")
def server():
    with opencl_server("--models", ROOT / "examples/models") as running:
        yield running
        assert running.metric("poolserve_device_failures_total") == 0


@pytest.fixture(scope="module")
def client(server):
    with server.client() as connected:
        yield connected


class Declined(Exception):
    pass


class Forced:
    """A client that runs everything on the device, with one algorithm or the heuristic's."""

    def __init__(self, client, algorithm):
        self.client, self.algorithm = client, algorithm

    def call(self, pipelines, inputs, device):
        try:
            policy = {"algorithm": self.algorithm}
            result = self.client.call(pipelines, inputs, device="opencl", policy=policy)
        except poolserve.Error as error:
            may_decline = self.algorithm or "it computes in float32" in str(error)
            if may_decline and "cannot run on opencl:0" in str(error):
                raise Declined from error
            raise
        assert result.device == "opencl:0"
        return result

    def run(self, steps, device, **inputs):
        return self.call({"y": steps}, inputs, device).outputs["y"]


@pytest.mark.parametrize("algorithm", ["", *ALGORITHMS])
def test_the_conformance_cases_and_onnx_node_tests(client, algorithm):
    forced = Forced(client, algorithm)
    checks = [(test_conformance.test_case, [case]) for case in test_conformance.CASES]
    checks += [(test_onnx.test_node, node.values) for node in test_onnx.NODE_TESTS]
    outcomes = collections.Counter()
    for check, arguments in checks:
        try:
            check(forced, *arguments)
            outcomes["passed"] += 1
        except Declined:
            outcomes["declined"] += 1
    print(algorithm or "heuristic", dict(outcomes))
    assert outcomes["passed"] >= (60 if algorithm in ("strip", "local_tile") else 200)


def test_the_device_is_listed_and_explained(client):
    assert client.info().devices[1].name == "opencl:0"
    assert client.info().devices[1].algorithms == ALGORITHMS
    x = np.ones((2, 100_000), np.float32)
    (step,) = client.explain({"y": ROW_SUMS}, {"x": x}, device="opencl").steps
    assert (step.algorithm, step.workspace_bytes > 0) == ("two_stage", True)
    assert sorted(other.algorithm for other in step.declined) == sorted(ALGORITHMS[:-1])

    policy = {"max_workspace_bytes": 0}
    (step,) = client.explain({"y": ROW_SUMS}, {"x": x}, device="opencl", policy=policy).steps
    assert step.algorithm == "work_group"
    assert client.run(ROW_SUMS, x, device="opencl", policy=policy).tolist() == [100_000] * 2
    with pytest.raises(poolserve.Error, match="max_workspace_bytes is -1"):
        client.run(ROW_SUMS, x, policy={"max_workspace_bytes": -1})


def test_resident_tensors_and_constants_stay_on_the_device(server, client):
    def resident_bytes():
        return server.metric("poolserve_device_memory_bytes", use="resident_tensors")

    table = np.load(ROOT / "examples/models/table.npy")
    inputs = {"rows": np.array([0, 2]), "offsets": np.array([0, 2])}
    bags = client.call("embedding_bag", inputs, device="opencl").outputs["bags"]
    np.testing.assert_allclose(bags[0], table[[0, 2]].mean(0), rtol=1e-6)
    wait_until(lambda: resident_bytes() == table.nbytes, "the constant alone")

    handle = client.put(np.ones((4, 1000), np.float32))
    assert client.run(ROW_SUMS, handle, device="opencl").tolist() == [1000] * 4
    assert resident_bytes() == table.nbytes + 16_000
    client.delete(handle)
    wait_until(lambda: resident_bytes() == table.nbytes, "the copy to be freed")


def test_a_restart_with_a_warm_cache_compiles_nothing(client):
    x = np.ones((1, 3), np.float32)
    client.run(ROW_SUMS, x, device="opencl")
    with opencl_server() as restarted, restarted.client() as second:
        assert second.run(ROW_SUMS, x, device="opencl") == 3
        assert restarted.metric("poolserve_device_compiles_total") == 0


def test_with_no_platform_the_server_uses_the_cpu(tmp_path):
    x = np.ones((1, 3), np.float32)
    with opencl_server(env={"OCL_ICD_VENDORS": str(tmp_path)}) as bare, bare.client() as client:
        assert client.call({"y": ROW_SUMS}, {"x": x}).device == "cpu"
        with pytest.raises(poolserve.Error, match='no device "opencl"; use auto, cpu'):
            client.run(ROW_SUMS, x, device="opencl")
        assert "warning" not in bare.log()


def test_tune_fills_a_cache_that_a_server_then_reads(start_server, tmp_path):
    steps = [{"fn": "max", "pool": {"kernel": [2, 2]}}]
    (tmp_path / "steps.json").write_text(json.dumps(steps))
    command = [BIN / "poolctl", "tune", "--steps", "steps.json", "float32:2,32,32", "--local"]
    command += ["--cache-dir", "cache", "--json"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment())
    (entry,) = (tmp_path / "cache/tunings").iterdir()
    written = entry.stat().st_ino

    tuned = start_server("--cache-dir", tmp_path / "cache", "--policy", "profile")
    x = np.ones((2, 32, 32), np.float32)
    with tuned.client() as client:
        assert client.run(steps, x).shape == (2, 16, 16)
        (step,) = client.explain({"y": steps}, {"x": x}).steps
    assert step.algorithm == json.loads(printed)["steps"][0]["algorithm"]
    assert any("when profiled" in other.reason for other in step.declined)
    assert [file.stat().st_ino for file in entry.parent.iterdir()] == [written]
