"""Turns dicts in the steps' JSON form into messages."""

import functools
import math
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import Message

from poolserve._errors import invalid
from poolserve.v1 import service_pb2

Step: TypeAlias = Mapping[str, Any]
Steps: TypeAlias = Step | Sequence[Step]
# Lists of steps by the names of their outputs, or the name of a model.
Pipelines: TypeAlias = Mapping[str, Steps] | str
# The fields of poolserve.v1.AlgorithmPolicy.
Policy: TypeAlias = Mapping[str, Any] | None

_ENUM_FIELDS = {"fn", "dtype", "rounding", "auto_pad", "autoPad", "mode"}


def _json_form(value: Any, key: str = "") -> Any:
    """Python's and NumPy's values as protobuf's JSON parser wants them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _json_form(item, name) for name, item in value.items()}
    if isinstance(value, str):
        return value.upper() if key in _ENUM_FIELDS else value
    if isinstance(value, Sequence):
        return [_json_form(item) for item in value]
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name.upper()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def _parse(fields: object, message: Message, where: str) -> None:
    if not isinstance(fields, Mapping):
        raise invalid(f"{where} must be a dict, not {type(fields).__name__}")
    try:
        json_format.ParseDict(_json_form(fields), message)
    except json_format.ParseError as error:
        raise invalid(f"{where}: {error}") from None


def encode_task(pipelines: Pipelines, device: str, policy: Policy) -> bytes:
    """The fields of a RunRequest that say what to compute, and where."""
    # Parsing takes longer than a small request does, and a pickle is the fastest exact cache key.
    return _encode_pickled_task(pickle.dumps((pipelines, device, policy)))


@functools.lru_cache(maxsize=1024)
def _encode_pickled_task(task: bytes) -> bytes:
    pipelines, device, policy = pickle.loads(task)
    request = service_pb2.RunRequest(device=device)
    if policy:
        _parse(policy, request.policy, "policy")
    if isinstance(pipelines, str):
        request.model = pipelines
    elif isinstance(pipelines, Mapping):
        for name, steps in pipelines.items():
            pipeline = request.pipelines.add(name=name)
            for i, step in enumerate(steps if isinstance(steps, list | tuple) else [steps]):
                _parse(step, pipeline.steps.add(), f'pipeline "{name}", step {i}')
    else:
        raise invalid('pipelines must be a dict such as {"y": steps}, or the name of a model')
    return request.SerializeToString()
