"""The constructor and the NumPy-like helpers, which are the same for both clients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from poolserve import steps
from poolserve._core import Core
from poolserve._errors import invalid
from poolserve._messages import Steps
from poolserve._replica import File, Replica, authorization, credentials
from poolserve._tensors import Input, Resident, as_array
from poolserve.steps import Ints, Padding

# An output, or for the asyncio client something to await for one.
R = TypeVar("R")


def _axes_after_channels(x: Input) -> range:
    shape = x.shape if isinstance(x, Resident) else as_array("x", x)[0].shape
    if shape is None or len(shape) < 3:
        raise invalid(f"x has the shape {shape}, not [batch, channels, ...]; give its layout")
    return range(2, len(shape))


class BaseClient(ABC, Generic[R]):
    _replica_type: ClassVar[type[Replica]]

    def __init__(
        self,
        address: str | Sequence[str] = "localhost:8001",
        *,
        timeout: float | None = None,
        retries: int = 4,
        token: str | None = None,
        tls: bool = False,
        ca_file: File = None,
        cert_file: File = None,
        key_file: File = None,
        channel_options: Sequence[tuple[str, int | str]] = (),
    ) -> None:
        """Connects when the first call is made.

        Args:
            address: "HOST:PORT" or "unix:PATH", or several to take in turn. "dns:///NAME:PORT"
                takes all the hosts of that name in turn.
            timeout: Seconds for each call, its retries included.
            retries: How often to pause and try again when every address answers UNAVAILABLE.
            token: The server's bearer token.
            tls: Verifies the server against gRPC's roots. Any file below also turns TLS on.
            ca_file: PEM roots to verify the server against.
            cert_file: With `key_file`, this client's PEM certificate for mutual TLS.
            channel_options: gRPC channel arguments.
        """
        addresses = [address] if isinstance(address, str) else list(address)
        if not addresses:
            raise ValueError("a client needs at least one address")
        secure = tls or ca_file or cert_file or key_file
        keys = credentials(ca_file, cert_file, key_file) if secure else None
        metadata = authorization(token)
        replicas = [self._replica_type(a, keys, metadata, channel_options) for a in addresses]
        self._core = Core(replicas, timeout, retries)

    @abstractmethod
    def _apply(self, chain: Steps, x: Input, arguments: dict[str, Any]) -> R:
        """`run(chain, x, **arguments)`."""

    def max_pool(
        self,
        x: Input,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        *,
        layout: str | None = None,
        **options: Any,
    ) -> R:
        """As PyTorch's max_pool2d; see `steps.pool` for other ranks and layouts.

        In every helper, `options` are step options and the keywords of `run`. `mask` and `weights`
        take the tensors themselves.
        """
        step = steps.pool("max", kernel_size, stride, padding, dilation, ceil_mode, layout=layout)
        return self._step(step, x, options)

    def avg_pool(
        self,
        x: Input,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        layout: str | None = None,
        **options: Any,
    ) -> R:
        """As PyTorch's avg_pool2d, which unlike a bare step counts the padding by default."""
        step = steps.pool(
            "mean", kernel_size, stride, padding, 1, ceil_mode, count_include_pad, layout=layout
        )
        return self._step(step, x, options)

    def adaptive_avg_pool(
        self, x: Input, output_size: Ints, *, layout: str | None = None, **options: Any
    ) -> R:
        """As PyTorch's adaptive_avg_pool2d."""
        return self._step(steps.adaptive_pool("mean", output_size, layout=layout), x, options)

    def global_pool(
        self,
        x: Input,
        fn: str = "mean",
        *,
        layout: str | None = None,
        keepdims: bool = True,
        **options: Any,
    ) -> R:
        """Reduces the layout's spatial axes, or without a layout all but the first two."""
        axes = steps.spatial_axes(layout) if layout else _axes_after_channels(x)
        return self._step(steps.reduce(fn, axes, keepdims=keepdims), x, options)

    def reduce(
        self, x: Input, fn: str, axis: Ints | None = None, *, keepdims: bool = False, **options: Any
    ) -> R:
        """As NumPy's reductions."""
        return self._step(steps.reduce(fn, axis, keepdims=keepdims), x, options)

    def embed(
        self,
        x: Input,
        mask: Input | None = None,
        fn: str = "mean",
        *,
        dimensions: int | None = None,
        **options: Any,
    ) -> R:
        """Pools [batch, tokens, features], keeps the first `dimensions`, and scales to length 1."""
        scale = steps.normalize(keep_first=dimensions)
        return self._step(steps.reduce(fn, -2), x, {"mask": mask, **options}, then=[scale])

    def _step(
        self,
        step: dict[str, Any],
        x: Input,
        options: dict[str, Any],
        then: Sequence[dict[str, Any]] = (),
    ) -> R:
        arguments = {}
        for name, value in options.items():
            if value is None:
                continue
            if name in ("mask", "weights"):
                step[name], arguments[name] = name, value
            elif name in ("device", "policy", "out", "timeout"):
                arguments[name] = value
            else:
                step[name] = value
        return self._apply([step, *then], x, arguments)
