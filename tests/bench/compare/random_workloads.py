"""Random requests of every size, layout, dtype and function, in the form of workloads.jsonl."""

import math
from random import Random

import numpy as np
from trial import Json

# Each with its share of the draws.
_DTYPES = {"float32": 10, "float16": 2, "bfloat16": 2, "float64": 2, "int8": 2, "uint8": 2}
_DTYPES |= {"int16": 1, "uint16": 1, "int32": 1, "int64": 1, "bool": 1}
_FUNCTIONS = {"max": 8, "mean": 8, "sum": 4, "argmax": 3, "min": 2, "l2": 2, "var": 2}
_FUNCTIONS |= dict.fromkeys(["std", "argmin", "l1", "lp", "sum_squares", "log_sum_exp"], 0.7)
_FUNCTIONS |= dict.fromkeys(["prod", "power_mean", "log_sum", "sum_sqrt_n", "any", "all"], 0.4)
_FUNCTIONS |= dict.fromkeys(["first", "last", "count"], 0.2)

# A peer that visits every tap would need many seconds for more.
_MAX_TAPS = 5e8


def _pick(random: Random, shares: dict[str, float]) -> str:
    return random.choices(list(shares), list(shares.values()))[0]


def _log_uniform(random: Random, low: float, high: float) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _lengths(random: Random, elements: float, count: int) -> list[int]:
    """Uneven lengths whose product is about `elements`."""
    shares = [random.expovariate(1) + 0.1 for _ in range(count)]
    return [max(1, round(elements ** (share / sum(shares)))) for share in shares]


def _window(random: Random, sizes: list[int]) -> Json:
    rank = len(sizes)
    if random.random() < 0.12:
        return {"output_size": [_log_uniform(random, 1, min(size, 32)) for size in sizes]}
    kernel = random.choice([2, 2, 3, 3, 3, 4, 5, _log_uniform(random, 5, [200, 15, 5][rank - 1])])
    dilation = random.choice([1, 1, 1, 1, 1, 2, 3])
    kernels = [min(kernel, (size - 1) // dilation + 1) for size in sizes]
    if rank > 1 and random.random() < 0.15:
        kernels[0] = random.randint(1, kernels[0])
    stride = random.choice([1, 1, 2, 2, 3, kernel, kernel])
    padded = random.random() < 0.5
    return {
        "kernel": kernels,
        "strides": [min(stride, k) for k in kernels],
        "dilations": [dilation] * rank,
        "pads": [k // 2 * padded for k in kernels] * 2,
        "ceil_mode": random.random() < 0.15,
    }


def _pool(random: Random, elements: float) -> tuple[list[int], Json]:
    rank = random.choice([1, 2, 2, 2, 3])
    layout = random.choice(["first", "first", "first", "last", "last", "blocked"])
    block = random.choice([4, 8, 32]) if layout == "blocked" else 1
    plane = _log_uniform(random, min(5**rank, elements / block), elements / block)
    sizes = [max(2, round(plane ** (1 / rank) * random.uniform(0.7, 1.4))) for _ in range(rank)]
    others = max(1, elements / block / math.prod(sizes))
    channels = _log_uniform(random, 1, min(others, 2048))
    batch = max(1, round(others / channels))
    shape = [batch, *sizes, channels] if layout == "last" else [batch, channels, *sizes]
    first = 1 if layout == "last" else 2
    pool = _window(random, sizes) | {"axes": list(range(first, first + rank))}
    return shape + [block] * (layout == "blocked"), pool


def _taps_per_element(step: Json) -> float:
    pool = step.get("pool", {})
    return float(math.prod(pool.get("kernel", [])) / math.prod(pool.get("strides", [])))


def _draw(random: Random, size: int) -> Json:
    dtype, fn = _pick(random, _DTYPES), _pick(random, _FUNCTIONS)
    if fn == "prod" and "float" not in dtype:
        fn = "sum"  # A product of random integers leaves int64.
    elements = size / np.dtype(dtype).itemsize
    step: Json = {"fn": fn}
    geometry = _pick(random, {"pool": 48, "reduce": 42, "segment": 6, "normalize": 4})
    if geometry == "pool":
        shape, step["pool"] = _pool(random, elements)
    elif geometry == "reduce":
        shape = _lengths(random, elements, random.choice([1, 2, 2, 3, 3, 4, 4]))
        count = random.choice([1, random.randint(1, len(shape))])
        step["reduce"] = {"axes": sorted(random.sample(range(len(shape)), count))}
        if fn == "mean" and random.random() < 0.3:
            step |= random.choice([{"mask": "mask"}, {"skip_nan": True}])
    elif geometry == "segment":
        shape, step["segment"] = _lengths(random, elements, 2), {"offsets": "offsets"}
    else:
        shape = _lengths(random, elements, random.choice([2, 3]))
        step = {
            "fn": random.choice(["l1", "l2", "l2"]),
            "normalize": {"axis": random.choice([1, -1])},
        }
    if step["fn"] in ("lp", "power_mean"):
        step["p"] = random.choice([1.5, 3, 4])
    return {"dtype": dtype, "shape": shape, "steps": [step]}


def random_workloads(seed: int, count: int, min_bytes: int, max_bytes: int) -> list[Json]:
    """Input sizes are spread evenly, on a log scale, between the two bounds."""
    random = Random(seed)
    workloads: list[Json] = []
    for index in range(count):
        size = _log_uniform(random, min_bytes, max_bytes)
        while True:
            workload = _draw(random, size)
            if math.prod(workload["shape"]) * _taps_per_element(workload["steps"][0]) <= _MAX_TAPS:
                break
        workloads.append({"name": f"sweep_{seed}_{index:03}", **workload})
    return workloads
