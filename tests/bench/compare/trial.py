"""A workload's tensors and poolserve's side of it, held by the C++ library trial_api."""

import ctypes
import functools
import json
import math
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[3]

Json = dict[str, Any]
Array = NDArray[Any]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(ROOT / "build/release/tests/bench/libtrial_api.so"))
    library.OpenTrial.restype = ctypes.c_char_p
    for timer in library.TimeEngine, library.TimeStream:
        timer.argtypes, timer.restype = [ctypes.c_double], ctypes.c_double
    return library


def _view(dtype: str, shape: list[int], address: int) -> Array:
    memory = ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory.from_address(address), np.uint8).view(dtype).reshape(shape)


class Trial:
    """Its arrays are valid until the next Trial is made."""

    def __init__(self, workload: Json, threads: int, simd_target: str) -> None:
        line = json.dumps(workload)
        answer = _library().OpenTrial(line.encode(), threads, simd_target.encode()).decode()
        if not answer.startswith("{"):
            raise RuntimeError(f"poolserve refused {line}: {answer}")
        layout = json.loads(answer)
        self.threads = threads
        self.steps: list[Json] = workload["steps"]
        self.algorithm: str = layout["algorithm"]
        self.inputs = {name: _view(**tensor) for name, tensor in layout["tensors"].items()}
        self.x = self.inputs["x"]
        self.y = self.inputs.pop("y")

    def time_engine(self, seconds: float) -> float:
        return float(_library().TimeEngine(seconds))

    def time_stream(self, seconds: float) -> float:
        return float(_library().TimeStream(seconds))

    def agrees_with(self, result: Array) -> bool:
        """Whether a peer computed the same thing. Peers promise no accuracy, so this is loose."""
        if result.size != self.y.size:
            return False
        stride = 1 if result.size < 2**21 else 101
        got, want = (a.reshape(-1)[::stride].astype(np.float64) for a in (result, self.y))
        if self.y.dtype.kind in "biu":
            return bool(np.allclose(got, want, 0, 1 if self.steps[-1]["fn"] == "mean" else 0))
        tolerance = 2e-2 if self.y.itemsize == 2 else 1e-3
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        return bool(np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True))
