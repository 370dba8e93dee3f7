"""A channel to one server, and the settings for using it."""

import contextlib
import re
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import grpc
from tqdm import tqdm

from ._credentials import File, key_metadata, tls_credentials
from ._options import check_count
from ._schema import SERVICE, message
from ._stream import Stream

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


def _target(address: str) -> tuple[str, bool]:
    """HOST:PORT, and whether the address asks for TLS."""
    scheme = re.match(r"(?:http|grpc)(s?)://", address.strip(), re.IGNORECASE)
    target = address.strip()[scheme.end() if scheme else 0 :].rstrip("/")
    if not target:
        raise ValueError(f"expected the HOST:PORT of a server, but got {address!r}")
    secure = bool(scheme and scheme[1])
    has_port = ":" in target and not target.endswith("]")
    return target if has_port else f"{target}:{443 if secure else 8001}", secure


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
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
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
            address: HOST:PORT of the server's gRPC port. https:// before it, or a tls_ file, turns on TLS.
            model: For the methods that are given none.
            api_key: The server's --api-key. By default, from FUSELINE_API_KEY_FILE or FUSELINE_API_KEY.
            tls_ca: A PEM file of the authorities that vouch for the server. By default, the system's.
            tls_cert: A PEM file with the client's own certificate, for a server that has --tls-client-ca.
            tls_key: A PEM file with that certificate's private key.
            batch_size: The most inputs in a call.
            batch_bytes: The most bytes of inputs in a call. A larger input goes alone.
            concurrency: The most calls in flight for one list.
            patience: Seconds to keep trying a server that is full or has gone away.
            wait_for_server: Have that patience also with a server that has never answered.
            timeout: Seconds that each call may take.
            progress: Whether to show a bar. By default, on a terminal and after a second.
        """
        self.address, secure = _target(address)
        self.uses_tls = secure or any(file is not None for file in (tls_ca, tls_cert, tls_key))
        self.model = model
        self._metadata = key_metadata(api_key)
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
        if self.uses_tls:
            self._channel = grpc.secure_channel(
                self.address, tls_credentials(tls_ca, tls_cert, tls_key), options
            )
        else:
            self._channel = grpc.insecure_channel(self.address, options)

    def _start(self, method: str, fields: dict[str, Any]) -> Any:
        """Returns the call's grpc.Future, or its Stream."""
        if self.model and method != "ListModels":
            fields = {"model": self.model} | fields
        unary = method.removesuffix("Stream")
        request = message(f"{unary}Request")(**fields).SerializeToString()
        kind = self._channel.unary_unary if method == unary else self._channel.unary_stream
        call = kind(f"/{SERVICE}/{method}", response_deserializer=message(f"{unary}Response").FromString)
        # Interrupted here, grpcio may leave the call with no thread to end it, and then never closes.
        with _interrupts_deferred():
            if method != unary:
                return Stream(call(request, timeout=self.timeout, metadata=self._metadata))
            return call.future(request, timeout=self.timeout, metadata=self._metadata)

    def _bar(self, inputs: Iterable[Any] | Any) -> Any:
        total = len(inputs) if isinstance(inputs, Sized) else None
        shown = self.progress if self.progress is not None else bool(sys.stderr and sys.stderr.isatty())
        delay = 0 if self.progress else 1
        return tqdm(total=total, unit=" inputs", disable=not shown or total == 1, delay=delay)
