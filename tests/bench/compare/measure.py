"""Times poolserve, the streaming pass and the peers, one after another on the same tensors."""

import argparse
import ctypes
import importlib
import json
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trial import Json, Trial

_ROUND_SECONDS = 0.012
_SLOW_SECONDS = 0.1  # Calls that take this long need few repeats.


@dataclass
class Row:
    """Times are in microseconds."""

    workload: Json
    algorithm: str = ""
    poolserve: float = math.inf
    stream: float = math.inf
    peers: dict[str, float] = field(default_factory=dict)
    disagreeing: list[str] = field(default_factory=list)

    @property
    def speedup(self) -> float:
        """Over the best peer; NaN if none can run the workload."""
        return min(self.peers.values(), default=math.nan) / self.poolserve

    @property
    def over_stream(self) -> float:
        return self.poolserve / self.stream


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--avx2", action="store_true", help="hold to AVX2 all that allow it")
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    parser.add_argument(
        "--peers-from", type=Path, help="take the workloads and peers' times from a saved run"
    )


def load(path: Path) -> list[Row]:
    return [Row(**row) for row in json.loads(path.read_text())]


def save(rows: Iterable[Row], path: Path) -> None:
    path.write_text(json.dumps([asdict(row) for row in rows]))


def _set_up_process(threads: int, avx2: bool) -> None:
    """Must come before any peer is imported."""
    # Idle OpenMP threads stop spinning in time for the next contender.
    os.environ.update(OMP_NUM_THREADS=str(threads), KMP_BLOCKTIME="2", ORT_DISABLE_TELEMETRY="1")
    if avx2:
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2")
        os.environ.update(ATEN_CPU_CAPABILITY="avx2")
    # Peers that allocate their results reuse freed memory, and so pay for no page faults.
    m_trim_threshold, m_mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(m_trim_threshold, -1)
    ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def _median_microseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _ROUND_SECONDS
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median_low(times) * 1e6


class Contest:
    def __init__(self, arguments: argparse.Namespace, peers: Iterable[str]) -> None:
        _set_up_process(arguments.threads, arguments.avx2)
        self._threads: int = arguments.threads
        self._simd_target = "avx2" if arguments.avx2 else ""
        self._peers = {
            name: importlib.import_module("peer_" + name.lower().replace(" ", ""))
            for name in ([] if arguments.peers_from else peers)
        }

    def versions(self) -> str:
        return ", ".join(f"{name} {peer.VERSION}" for name, peer in self._peers.items())

    def run(self, row: Row, rounds: int) -> None:
        """Lowers each time in `row` to the best median of some rounds."""
        trial = Trial(row.workload, self._threads, self._simd_target)
        row.algorithm = trial.algorithm
        self._time_own(trial, row, rounds - rounds // 2)
        for name in self._peers:
            self._time_peer(name, trial, row, rounds)
        self._time_own(trial, row, rounds // 2)

    def _time_own(self, trial: Trial, row: Row, rounds: int) -> None:
        time.sleep(0.005 * (self._threads > 1))
        for _ in range(rounds):
            row.poolserve = min(row.poolserve, trial.time_engine(_ROUND_SECONDS))
            row.stream = min(row.stream, trial.time_stream(_ROUND_SECONDS / 2))

    def _time_peer(self, name: str, trial: Trial, row: Row, rounds: int) -> None:
        for set_up in self._peers[name].ways(trial):
            try:
                way = set_up()
                start = time.perf_counter()
                output = way.run()
                best = (time.perf_counter() - start) * 1e6
            except Exception:  # Each library has its own way of saying that it lacks an operator.
                continue
            if not trial.agrees_with(way.read(output)):
                row.disagreeing = sorted({*row.disagreeing, name})
                continue
            del output
            for _ in range(rounds if best < 5e6 * _SLOW_SECONDS else 0):
                best = min(best, _median_microseconds(way.run))
                if best > 1e6 * _SLOW_SECONDS or best > 3 * min(row.peers.values(), default=best):
                    break
            row.peers[name] = min(row.peers.get(name, best), best)
            del way
