"""A call whose replies come one after another. As with a Run, nothing here makes its user wait."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from ._errors import Error, UnavailableError


class Stream:
    """To a Run it is a grpc.Future, which succeeds with its first reply. Until then it can be retried."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self._replies: collections.deque[Any] = collections.deque()
        self._wake: Callable[[], object] = lambda: None
        self._begun = self._ended = False
        threading.Thread(target=self._read, name="fuseline-stream", daemon=True).start()

    def _read(self) -> None:
        with contextlib.suppress(grpc.RpcError):  # The call keeps its status.
            for reply in self._call:
                self._replies.append(reply)
                self._begun = True
                self._wake()
        self._ended = True
        self._wake()

    def done(self) -> bool:
        return self._begun or self._ended

    def code(self) -> Any:
        return grpc.StatusCode.OK if self._begun else self._call.code()

    def details(self) -> Any:
        return self._call.details()

    def result(self) -> "Stream":
        return self

    def cancel(self) -> None:
        self._call.cancel()

    def add_done_callback(self, callback: Callable[["Stream"], object]) -> None:
        """It takes the place of the last, and runs after each reply too."""
        self._wake = lambda: callback(self)
        if self.done():
            self._wake()

    @contextlib.contextmanager
    def watched(self, wake: Callable[[], object]) -> Iterator[None]:
        """`wake` is called, on any thread, when `take` has more to do. Leaving the block cancels the call."""
        try:
            self.add_done_callback(lambda _: wake())
            yield
        finally:
            self.cancel()

    def take(self) -> list[Any] | None:
        """The replies that have come. After the last it gives None, or raises the call's failure."""
        ended = self._ended
        if replies := [self._replies.popleft() for _ in range(len(self._replies))]:
            self._wake()
            return replies
        if not ended:
            return []
        if (code := self._call.code().name) == "OK":
            return None
        kind = UnavailableError if code == "UNAVAILABLE" else Error
        raise kind(f"the stream broke off: {self.details() or code}", code)
