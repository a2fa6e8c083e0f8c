import grpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Error(Exception):
    """A request that failed, on the server or before it was sent."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def invalid(message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message)


def from_number(code: int, message: str) -> Error:
    return Error(_CODES.get(code, grpc.StatusCode.UNKNOWN), message)


def from_rpc(error: grpc.RpcError) -> Error:
    code, message = error.code(), error.details() or ""
    # A proxy whose replica dies in the middle of a reply can only end the stream, without a status.
    cut_off = message.startswith(("Stream removed", "Received RST_STREAM"))
    if cut_off and code.name in ("CANCELLED", "INTERNAL", "UNKNOWN"):
        code = grpc.StatusCode.UNAVAILABLE
    return Error(code, message)
