"""Sends a few requests to the server at POOLSERVE_SERVER, and prints results and latencies."""

import os
import statistics
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import poolserve
from poolserve import steps


def show(
    client: poolserve.Client,
    title: str,
    pipelines: Mapping[str, list[dict[str, Any]]],
    **inputs: Any,
) -> None:
    round_trips, computes = [], []
    for _ in range(21):
        start = time.perf_counter()
        result = client.call(pipelines, inputs)
        round_trips.append(time.perf_counter() - start)
        computes.append(result.compute_seconds)
    print(f"\n{title}")
    for name, y in result.outputs.items():
        first = np.array2string(y.ravel()[:4], precision=3)
        print(f"  {name}: {y.dtype}{list(y.shape)}, starting {first}")
    print(
        f"  median round trip {1e3 * statistics.median(round_trips):.3f} ms,"
        f" of which {1e3 * statistics.median(computes):.3f} ms computing on {result.device}"
    )


def main() -> None:
    rng = np.random.default_rng(0)
    with poolserve.Client(os.environ.get("POOLSERVE_SERVER", "localhost:8001")) as client:
        info = client.info()
        print(f"poolserve {info.version}, {info.threads} threads")
        for device in info.devices:
            print(f"  {device.name}: {device.description}")

        show(
            client,
            "2x2 max pool of the numbers 0 to 15, with the winners' positions",
            {"values": [steps.pool("max", 2)], "positions": [steps.pool("argmax", 2)]},
            x=np.arange(16, dtype=np.float32).reshape(4, 4),
        )
        show(
            client,
            "ResNet's 3x3 max pool of float32[1, 64, 112, 112]",
            {"y": [steps.pool("max", 3, stride=2, padding=1)]},
            x=rng.standard_normal((1, 64, 112, 112), np.float32),
        )
        show(
            client,
            "Sentence embeddings from float32[8, 128, 768]: masked mean, then L2",
            {"embedding": [steps.reduce("mean", 1, mask="mask"), steps.normalize()]},
            x=rng.standard_normal((8, 128, 768), np.float32),
            mask=np.arange(128) < rng.integers(16, 128, (8, 1)),
        )
        table = client.put(rng.standard_normal((100_000, 64), np.float32), lifetime=60)
        show(
            client,
            "32 bags of 50 rows from a float32[100000, 64] table that stays on the server",
            {"bags": [steps.segment("sum", offsets="offsets", indices="rows")]},
            x=table,
            rows=rng.integers(0, 100_000, 32 * 50),
            offsets=np.arange(33) * 50,
        )
        client.delete(table)


if __name__ == "__main__":
    main()
