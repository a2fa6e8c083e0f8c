"""Runs NVIDIA's perf_analyzer, in each of its modes, against poolserve and against Triton.

`./dev bench-triton` passes the folder of models, and that of Triton's wheels.
"""

import contextlib
import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import psutil
import tritonclient.grpc as triton
from harness import Server, free_address, wait_until

MODELS, WHEELS = (Path(argument).resolve() for argument in sys.argv[1:3])
TRITON = WHEELS / "pytriton/tritonserver"
LIBRARIES = WHEELS / "nvidia_pytriton.libs"
ON_SERVER_CORE, ON_CLIENT_CORE = (["taskset", "-c", core] for core in "01")
CASES = [
    ("embedding", "--concurrency-range 2"),
    ("stem", "--concurrency-range 2"),
    ("embedding", "--concurrency-range 2 --shared-memory system"),
    ("stem", "--concurrency-range 2 --shared-memory system --output-shared-memory-size 802816"),
    ("small", "--concurrency-range 64 --async"),
    ("small", "--concurrency-range 64 --streaming"),
    ("small", "--concurrency-range 1"),
]


def write_triton_model(source, folder):
    def declare(kind, value):
        tensor = value.type.tensor_type
        dtype = {onnx.TensorProto.FLOAT: "FP32", onnx.TensorProto.INT64: "INT64"}[tensor.elem_type]
        dims = [length.dim_value for length in tensor.shape.dim]
        return f'{kind} {{name: "{value.name}" data_type: TYPE_{dtype} dims: {dims}}}'

    graph = onnx.load(source).graph
    lines = ['backend: "python"', "instance_group {kind: KIND_CPU}"]
    lines += [declare("input", value) for value in graph.input]
    lines += [declare("output", value) for value in graph.output]
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text("\n".join(lines))
    (folder / "model.onnx").symlink_to(source)
    (folder / "1/model.py").symlink_to(Path(__file__).resolve().with_name("triton_model.py"))


def write_triton_backend(folder):
    """The wheel has a stub for each Python, of which one must be put beside the backend."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    folder.mkdir(parents=True)
    for part in ("backends/python", f"python_backend_stubs/{version}"):
        for file in (TRITON / part).iterdir():
            (folder / file.name).symlink_to(file)
    for package in ("numpy", "onnxruntime"):  # Models can import what is in this folder.
        (folder / package).symlink_to(WHEELS / package)


def is_ready(address, process):
    assert process.poll() is None, "Triton did not start"
    with triton.InferenceServerClient(address) as client:
        try:
            return client.is_server_ready()
        except triton.InferenceServerException:
            return False


@contextlib.contextmanager
def triton_server():
    """Yields its address and process."""
    address = free_address()
    host, port = address.split(":")
    with tempfile.TemporaryDirectory() as folder:
        repository, backends = Path(folder, "models"), Path(folder, "backends")
        write_triton_backend(backends / "python")
        for source in MODELS.glob("*.onnx"):
            write_triton_model(source, repository / source.stem)
        command = [*ON_SERVER_CORE, TRITON / "bin/tritonserver", f"--model-store={repository}"]
        command += [f"--backend-directory={backends}", "--log-info=false"]
        command += [f"--grpc-address={host}", f"--grpc-port={port}"]
        command += ["--allow-http=false", "--allow-metrics=false"]
        variables = os.environ | {"LD_LIBRARY_PATH": str(LIBRARIES)}
        with subprocess.Popen(command, env=variables, stdout=sys.stderr) as process:
            try:
                wait_until(lambda: is_ready(address, process), "Triton")
                yield address, process
            finally:
                process.terminate()


def measure(address, process, model, flags):
    """Gives the CPU time of a request, the p50 and the p99, in microseconds."""
    server = psutil.Process(process.pid)

    def totals():
        with triton.InferenceServerClient(address) as client:
            requests = client.get_inference_statistics(model).model_stats[0].inference_count
        family = [server, *server.children(recursive=True)]
        return requests, sum(sum(member.cpu_times()[:2]) for member in family)

    variables = os.environ | {"LD_LIBRARY_PATH": str(WHEELS / "nvidia/cuda_runtime/lib")}
    command = [*ON_CLIENT_CORE, WHEELS / "bin/perf_analyzer", "-i", "grpc", "-u", address]
    command += ["-m", model, *flags.split()]
    # By time windows, a fast server can keep perf_analyzer going for minutes on its one core.
    command += ["--request-count", "6400" if model == "small" else "600"]
    with tempfile.NamedTemporaryFile("r") as report:
        requests_before, cpu_before = totals()
        subprocess.run(
            [*command, "-f", report.name], env=variables, check=True, stdout=subprocess.DEVNULL
        )
        requests, cpu = totals()
        [row] = csv.DictReader(report)
    each = 1e6 * (cpu - cpu_before) / (requests - requests_before)
    return each, row["p50 latency"], row["p99 latency"]


def main():
    address = free_address()
    with (
        Server("--models", MODELS, "--shm-listen", address, prefix=ON_SERVER_CORE) as ours,
        triton_server() as theirs,
    ):
        print(
            "| Model | Flags | Triton CPU | poolserve CPU | Ratio | Triton p50 / p99 | poolserve |"
        )
        print("|---|---|--:|--:|--:|--:|--:|")
        for model, flags in CASES:
            base, *base_times = measure(*theirs, model, flags)
            cpu, *times = measure(address, ours.process, model, flags)
            cells = [model, f"`{flags}`", f"{base:.0f}", f"{cpu:.0f}", f"{base / cpu:.1f}x"]
            cells += [" / ".join(base_times), " / ".join(times)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
