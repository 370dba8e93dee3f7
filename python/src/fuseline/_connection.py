"""A channel to one server, and the settings for using it."""

import contextlib
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import grpc
from tqdm import tqdm

from ._options import check_count
from ._schema import SERVICE, message

DEFAULT_ADDRESS = "localhost:8001"

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    # The server shares its time between connections, so each client has its own.
    ("grpc.use_local_subchannel_pool", 1),
    # By default, attempts to reconnect come up to two minutes apart.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # A host that vanishes sends no error, and only pings find that out.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def _target(address: str) -> str:
    target = re.sub(r"^(http|grpc)://", "", address.strip()).rstrip("/")
    if not target or target.startswith(("https:", "grpcs:")):
        raise ValueError(f"expected the HOST:PORT of a server, which has no TLS, but got {address!r}")
    return target if ":" in target and not target.endswith("]") else f"{target}:8001"


def _key_metadata(api_key: str | None) -> list[tuple[str, str]]:
    key = (os.environ.get("FUSELINE_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the API key must be printable ASCII")
    return [("authorization", f"Bearer {key}")] if key else []


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Raises the KeyboardInterrupt of a signal only once the block has ended."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    raising = [number for number in numbers if signal.getsignal(number) is signal.default_int_handler]
    arrived: list[int] = []
    try:
        for number in raising:
            signal.signal(number, lambda which, _: arrived.append(which))
        yield
    finally:
        for number in raising:
            signal.signal(number, signal.default_int_handler)
        if arrived:
            raise KeyboardInterrupt


class Connection:
    """What Client and AsyncClient share."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        model: str | None = None,
        api_key: str | None = None,
        batch_size: int = 128,
        batch_bytes: int = 4 << 20,
        concurrency: int = 4,
        patience: float = 60,
        wait_for_server: bool = False,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> None:
        """Connects at the first call.

        Args:
            address: HOST:PORT of the server's gRPC port.
            model: For the methods that are given none.
            api_key: The server's --api-key. By default, the variable FUSELINE_API_KEY.
            batch_size: The most inputs in a call.
            batch_bytes: The most bytes of inputs in a call. A larger input goes alone.
            concurrency: The most calls in flight for one list.
            patience: Seconds to keep trying a server that is full or has gone away.
            wait_for_server: Have that patience also with a server that has never answered.
            timeout: Seconds that each call may take.
            progress: Whether to show a bar. By default, on a terminal and after a second.
        """
        self.address = _target(address)
        self.model = model
        self._metadata = _key_metadata(api_key)
        self.batch_size = check_count("batch_size", batch_size)
        self.batch_bytes = check_count("batch_bytes", batch_bytes)
        self.concurrency = check_count("concurrency", concurrency)
        self.patience = patience
        self.timeout = timeout
        self.progress = progress
        # A wrong address should fail at once, so only a server that has answered is waited for.
        self._expected = wait_for_server
        self._outages = 0  # Calls that found the server gone.
        is_local = re.match(r"(localhost|127(\.\d+){3}|\[::1\]):", self.address)
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0 if is_local else 1)]
        # AsyncClient uses it too: unlike a channel of grpc.aio, it is tied to no event loop.
        self._channel = grpc.insecure_channel(self.address, options)

    def _start(self, method: str, fields: dict[str, Any]) -> Any:
        """Returns the call's grpc.Future."""
        if self.model and method != "ListModels":
            fields = {"model": self.model} | fields
        request = message(f"{method}Request")(**fields).SerializeToString()
        parse = message(f"{method}Response").FromString
        call = self._channel.unary_unary(f"/{SERVICE}/{method}", response_deserializer=parse)
        # Interrupted here, grpcio may leave the call with no thread to end it, and then never closes.
        with _interrupts_deferred():
            return call.future(request, timeout=self.timeout, metadata=self._metadata)

    def _bar(self, inputs: Iterable[Any] | Any) -> Any:
        total = len(inputs) if isinstance(inputs, Sized) else None
        shown = self.progress if self.progress is not None else bool(sys.stderr and sys.stderr.isatty())
        delay = 0 if self.progress else 1
        return tqdm(total=total, unit=" inputs", disable=not shown or total == 1, delay=delay)
