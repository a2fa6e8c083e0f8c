"""What the peers have in common: how they offer ways to run a trial, and how they see a pool."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The GPU bundle has this file, but not that one.
    from trial import Array, Json, Trial


@dataclass
class Way:
    """One way to compute a trial. Only `run` is timed; `read` turns what it gave into an array."""

    run: Callable[[], Any]
    read: Callable[[Any], Array]


# A peer gives functions that each set up one way, and raise if the library cannot.
Ways = Iterator[Callable[[], Way]]


def reduce_axes(step: Json, rank: int) -> list[int]:
    return sorted(axis % rank for axis in step["reduce"].get("axes", range(rank)))


class Window:
    """A pool step over neighbouring axes, as a batch of channels-first or channels-last images."""

    def __init__(self, trial: Trial) -> None:
        pool, shape = trial.steps[0]["pool"], trial.x.shape
        self.fn: str = trial.steps[0]["fn"]
        self.bins: list[int] = pool.get("output_size", [])
        self.kernel: list[int] = pool.get("kernel", [])
        self.rank = len(self.kernel or self.bins)
        self.strides: list[int] = pool.get("strides", self.kernel)
        self.dilations: list[int] = pool.get("dilations", [1] * self.rank)
        self.pads: list[int] = pool.get("pads", [0] * 2 * self.rank)
        self.ceil_mode: bool = pool.get("ceil_mode", False)
        self.count_include_pad: bool = pool.get("count_include_pad", False)

        first = pool.get("axes", [-self.rank])[0] % len(shape)
        end = first + self.rank
        self.sizes = list(shape[first:end])
        self.result_sizes = list(trial.y.shape[first:end])
        self.channels_last = end < len(shape)
        self.channels = math.prod(shape[end:] if self.channels_last else shape[1:first])
        self.batch = math.prod(shape) // (self.channels * math.prod(self.sizes))

    def shape(self, sizes: list[int]) -> list[int]:
        """As it lies in memory."""
        if self.channels_last:
            return [self.batch, *sizes, self.channels]
        return [self.batch, self.channels, *sizes]
