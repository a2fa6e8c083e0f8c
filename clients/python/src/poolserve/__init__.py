"""The client for poolserve, a gRPC service that pools and reduces tensors."""

from poolserve import steps
from poolserve._async_client import AsyncClient
from poolserve._client import Client
from poolserve._errors import Error
from poolserve._request import Request
from poolserve._result import Result
from poolserve._shared_memory import SharedMemory
from poolserve._tensors import Quantized, Resident, TensorType

__all__ = [
    "AsyncClient",
    "Client",
    "Error",
    "Quantized",
    "Request",
    "Resident",
    "Result",
    "SharedMemory",
    "TensorType",
    "steps",
]
