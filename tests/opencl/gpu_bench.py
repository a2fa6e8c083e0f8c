"""Times the workloads on an OpenCL device, beside PyTorch and a copy, and prints a table."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median
from types import SimpleNamespace

import peer_pytorch
import torch

HERE = Path(__file__).resolve().parent
CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"


def seconds_of(run):
    """On CUDA, calls are queued back to back, so that Python's own time does not count."""
    run()
    calls, times = 10 if CUDA else 1, []
    for _ in range(5):
        if CUDA:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        if CUDA:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return median(times)


def make_inputs(workload, shape):
    """As tests/bench/workload.cc makes them."""
    dtype, step = getattr(torch, workload["dtype"]), workload["steps"][0]
    x = torch.randn(shape, device=DEVICE)
    inputs = {"x": (x if dtype.is_floating_point else (40 * x).clamp(-128, 127)).to(dtype)}
    if "mask" in step:
        lined_up = shape[: max(step["reduce"]["axes"]) + 1]
        inputs[step["mask"]] = torch.ones(lined_up, dtype=torch.int64, device=DEVICE)
    if "segment" in step:
        cuts = torch.randint(1, 128, [shape[0]]).cumsum(0)
        offsets = [0, *cuts[cuts < shape[0]].tolist(), shape[0]]
        inputs[step["segment"]["offsets"]] = torch.tensor(offsets, device=DEVICE)
    return inputs


def pytorch_seconds(workload, row):
    """The best of PyTorch's ways, or None if it has none."""
    inputs = make_inputs(workload, row["shape"])
    result = SimpleNamespace(shape=row["result_shape"])
    trial = SimpleNamespace(steps=workload["steps"], x=inputs["x"], y=result)
    times = []
    for run in peer_pytorch.runs(trial, inputs):
        try:
            times.append(seconds_of(run))
        except RuntimeError as error:
            print(f"PyTorch, {row['name']}: {str(error).splitlines()[0]:.100}", file=sys.stderr)
    return min(times, default=None)


def copy_seconds(byte_count):
    """Of a copy that reads and writes that many bytes in all."""
    source = torch.ones(byte_count // 8, device=DEVICE)
    target = torch.empty_like(source)
    return seconds_of(lambda: target.copy_(source))


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to device_bench.")
    parser.add_argument("--megabytes", type=int, default=256, help="the size of each x")
    arguments, others = parser.parse_known_args()
    path = HERE / "workloads.jsonl"
    workloads = {w["name"]: w for w in map(json.loads, path.read_text().splitlines())}
    command = [HERE / "device_bench", f"--workloads={path}", f"--megabytes={arguments.megabytes}"]
    # It ends before PyTorch begins, so the two never share the device.
    rows = list(map(json.loads, subprocess.check_output(command + others).splitlines()))
    if not rows:
        parser.error("no workload matches --filter")

    torch.set_grad_enabled(False)
    peer_device = torch.cuda.get_device_name() if CUDA else "the CPU"
    print(f"poolserve on {rows[0]['device']}; PyTorch {torch.__version__} on {peer_device}.")
    if not (CUDA and rows[0]["is_gpu"]):
        print("These are not a GPU's figures.")
    print(f"Microseconds, with x of about {arguments.megabytes} MiB on the device. ! is a miss.\n")
    print("| Workload | Algorithm | Time | Profiled | PyTorch | Copy | Speed-up | Of a copy |")
    print("|---|---|---:|---:|---:|---:|---:|---:|")
    met = 0
    for row in rows:
        ours, profiled = row["heuristic"]["seconds"], row["profile"]["seconds"]
        theirs, copy = pytorch_seconds(workloads[row["name"]], row), copy_seconds(row["bytes"])
        meets = copy / ours >= 0.8 or (theirs is not None and theirs / ours >= 2)
        met += meets
        cells = [row["name"] + ("" if meets else " !"), row["heuristic"]["algorithm"]]
        cells += [f"{ours * 1e6:.0f}", f"{profiled * 1e6:.0f} ({row['profile']['algorithm']})"]
        cells += [f"{theirs * 1e6:.0f}" if theirs else "", f"{copy * 1e6:.0f}"]
        cells += [f"{theirs / ours:.2f}" if theirs else "", f"{copy / ours:.0%}"]
        print("| " + " | ".join(cells) + " |", flush=True)
    gain = geometric_mean(row["heuristic"]["seconds"] / row["profile"]["seconds"] for row in rows)
    print(f"\nTwice PyTorch's speed, or 80% of a copy's: {met} of {len(rows)}")
    print(f"Geometric mean speed-up of the profile policy over the heuristic: {gain:.2f}")
    if wrong := [row["name"] for row in rows if not row["agrees"]]:
        sys.exit(f"These differ from the CPU's results: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
