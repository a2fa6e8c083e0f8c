"""Views DLPack tensors as arrays, bfloat16 included, which NumPy's own importer refuses."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CPU = 1
_UINT = 1
_BFLOAT = 4

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    """The first fields of DLTensor, with which a capsule called "dltensor" starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Exporter:
    """Hands NumPy a capsule that has been taken already."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


def view(tensor: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        capsule = tensor.__dlpack__()
        head = _TensorHead.from_address(_capsule_pointer(capsule, b"dltensor"))
        if head.type_code != _BFLOAT:
            raise
    head.type_code = _UINT
    return np.from_dlpack(_Exporter(capsule)).view(np.dtype("bfloat16"))
