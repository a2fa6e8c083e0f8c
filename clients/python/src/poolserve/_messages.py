"""Turns dicts in the steps' JSON form into messages."""

import functools
import math
import pickle
import warnings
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


def _json_form(value: Any) -> Any:
    """Python's and NumPy's values as protobuf's JSON parser wants them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_json_form(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def _enum_name(value: Any, enum: Any, where: str) -> Any:
    if isinstance(value, np.dtype | type):
        value = np.dtype(value).name
    if isinstance(value, int):
        return value
    if (name := str(value).upper()) not in enum.values_by_name:
        known = ", ".join(item.name.lower() for item in enum.values[1:])
        raise invalid(f"{where} is {value!r}; it must be one of {known}")
    return name


def _message_form(fields: object, descriptor: Any, where: str) -> dict[str, Any]:
    """Names what would be right, where protobuf's own errors would not."""
    if not isinstance(fields, Mapping):
        raise invalid(f"{where} must be a dict, not {type(fields).__name__}")
    form = {}
    for name, value in fields.items():
        field = descriptor.fields_by_name.get(name) or descriptor.fields_by_camelcase_name.get(name)
        if field is None:
            known = ", ".join(descriptor.fields_by_name)
            raise invalid(f'{where} has no field "{name}"; its fields are {known}')
        if value is None:
            continue
        if field.message_type:
            form[name] = _message_form(value, field.message_type, f"{where}: {name}")
        elif field.enum_type:
            form[name] = _enum_name(value, field.enum_type, f"{where}: {name}")
        elif field.type == field.TYPE_STRING and hasattr(value, "ndim") and value.ndim:
            raise invalid(
                f'{where}: {name} must name an input; write {name}="{name}" in the step, '
                f"and pass the tensor as the input {name}"
            )
        else:
            form[name] = _json_form(value)
    return form


def _parse(fields: object, message: Message, where: str) -> None:
    try:
        json_format.ParseDict(_message_form(fields, message.DESCRIPTOR, where), message)
    except json_format.ParseError as error:
        raise invalid(f"{where}: {error}") from None


def encode_task(
    pipelines: Pipelines, inputs: Mapping[str, object], device: str, policy: Policy
) -> bytes:
    """The fields of a RunRequest that say what to compute, and where."""
    try:
        # Parsing takes longer than a small request does, and a pickle is the fastest exact key.
        key = pickle.dumps((pipelines, device, policy, *inputs.keys()))
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise invalid(f"steps must be plain lists and dicts, and inputs a dict: {error}") from None
    return _encode_pickled_task(key)


@functools.lru_cache(maxsize=1024)
def _encode_pickled_task(task: bytes) -> bytes:
    pipelines, device, policy, *inputs = pickle.loads(task)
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
        _warn_of_unused(inputs, request)
    else:
        raise invalid('pipelines must be a dict such as {"y": steps}, or the name of a model')
    return request.SerializeToString()


def _warn_of_unused(inputs: list[str], request: service_pb2.RunRequest) -> None:
    """Passing mask=m beside steps that name no mask would otherwise go unnoticed."""
    used = {"x"}
    for pipeline in request.pipelines:
        for step in pipeline.steps:
            segment = step.segment
            used |= {step.mask, step.weights, segment.offsets, segment.spans, segment.indices}
    for name in inputs:
        if name not in used:
            warnings.warn(f'poolserve: no step names the input "{name}"', stacklevel=1)
