"""One method over many inputs: splits them into calls, retries those, and puts the results back in order.

A Run never waits, so that the same one serves threads and coroutines. Its driver adds inputs while it
wants them, takes what `step` gives, and otherwise sleeps until `wake` is called or `pause` has passed.
"""

import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic

from ._connection import Connection
from ._errors import Error, InputError, UnavailableError
from ._inputs import Encoded
from ._tasks import R, Task

log = logging.getLogger("fuseline")

_FIRST_PAUSE = 0.02  # Seconds. It doubles with each refusal.
_LONGEST_PAUSE = 1.0
# A queue that others keep busy may never have room for a large call, so one refused this often is halved.
_REFUSALS_BEFORE_HALVING = 4

# The server's messages, which tell apart failures that share a status.
_NAMES_AN_INPUT = re.compile(r"input (\d+)(.*)", re.DOTALL)
_TOO_LARGE = re.compile(r"^the call has \d+ \w+, but the queue|message larger than max", re.IGNORECASE)


@dataclass(eq=False)
class _Call:
    inputs: list[tuple[int, Encoded]] = field(default_factory=list)  # With the caller's indices, ascending.
    future: Any = None  # Set while it is in flight.
    refusals: int = 0
    not_before: float = 0


class Run(Generic[R]):
    def __init__(self, connection: Connection, task: Task[R], wake: Callable[[], object]) -> None:
        """`wake` is called, on any thread, when a call ends."""
        self._connection = connection
        self._task = task
        self._wake = wake
        self._batch_size = connection.batch_size  # Shrinks to what the server can hold.
        self._open = _Call()  # Is being filled.
        self._open_bytes = 0
        self._open_from = 0  # The first index that no earlier call covers.
        self._calls: list[_Call] = []  # In flight or due to be, in the order of their inputs.
        self._results: dict[int, R | InputError] = {}  # Those that wait for earlier ones.
        self._given = 0
        self._ended = False
        self._stuck_since: float | None = None
        self._warned = False
        self.added = 0

    def __enter__(self) -> "Run[R]":
        return self

    def __exit__(self, *_: object) -> None:
        for call in self._calls:
            if call.future is not None:
                call.future.cancel()

    @property
    def wants_input(self) -> bool:
        """The second limit bounds the results that can pile up behind one slow call."""
        concurrency = self._connection.concurrency
        has_room = self._open_from - self._given < 4 * concurrency * self._connection.batch_size
        return not self._ended and len(self._calls) < concurrency and has_room

    @property
    def done(self) -> bool:
        return self._ended and self._given == self.added

    def add(self, item: Encoded | InputError) -> bool:
        """Takes input number `added`. Returns whether a call is now ready, and so `step` is due."""
        open_from = self._open_from
        if isinstance(item, InputError):
            self._results[self.added] = item
        else:
            if self._open_bytes + item.size > self._connection.batch_bytes:
                self._seal()
            self._open.inputs.append((self.added, item))
            self._open_bytes += item.size
        self.added += 1
        if self.added - self._open_from >= self._batch_size:
            self._seal()
        return self._open_from != open_from

    def end(self) -> None:
        self._seal()
        self._ended = True

    def step(self) -> Iterator[R | InputError]:
        """Takes in the calls that have ended, starts those that are due, and gives the next results."""
        for call in [call for call in self._calls if call.future is not None and call.future.done()]:
            place = self._calls.index(call)
            self._calls[place : place + 1] = self._settle(call)
        for call in self._startable():
            if call.not_before <= time.monotonic():
                self._start(call)
        while self._given in self._results:
            self._given += 1
            yield self._results.pop(self._given - 1)

    def pause(self) -> float:
        """The seconds for which nothing is to be done, unless a call ends."""
        if self.done or self.wants_input:
            return 0
        due = [call.not_before - time.monotonic() for call in self._startable()]
        return max(0, min([*due, _LONGEST_PAUSE]))

    def _startable(self) -> list[_Call]:
        return [call for call in self._calls[: self._connection.concurrency] if call.future is None][
            : self._connection.concurrency - self._in_flight()
        ]

    def _in_flight(self) -> int:
        return sum(call.future is not None for call in self._calls)

    def _seal(self) -> None:
        if self._open.inputs:
            self._calls.append(self._open)
        self._open, self._open_bytes, self._open_from = _Call(), 0, self.added

    def _start(self, call: _Call) -> None:
        task, wake = self._task, self._wake
        inputs = {task.inputs_field: [item.wire for _, item in call.inputs]} if task.inputs_field else {}
        call.future = self._connection._start(task.method, task.fields | inputs)
        call.future.add_done_callback(lambda _: wake())

    def _settle(self, call: _Call) -> list[_Call]:
        """Returns the calls that take its place."""
        future, call.future = call.future, None
        code = future.code().name
        if code == "OK":
            results = self._task.read(future.result())
            self._results.update(zip((index for index, _ in call.inputs), results, strict=True))
            self._connection._expected = True
            self._stuck_since, self._warned = None, False
            return []
        details = future.details() or code
        if code in (
            "UNAVAILABLE",
            "CANCELLED",
        ):  # A server that stops cancels the calls that it has not read.
            return self._after_outage(call, details)
        if code != "DEADLINE_EXCEEDED":
            self._connection._expected = True
        if _TOO_LARGE.search(details):
            if len(call.inputs) == 1:
                return self._without(call, 0, f" is too large for the server: {details}", code)
            self._batch_size = min(self._batch_size, len(call.inputs) // 2)
            return _halves(call.inputs)
        if code == "RESOURCE_EXHAUSTED":
            return self._after_refusal(call, details)
        if code in ("INVALID_ARGUMENT", "INTERNAL") and (named := _NAMES_AN_INPUT.match(details)):
            return self._without(call, int(named[1]), named[2], code)
        if code == "UNIMPLEMENTED":
            details = f"{self._connection.address} does not serve Fuseline's {self._task.method}: {details}"
        if code == "UNAUTHENTICATED":
            address = self._connection.address
            details = f"{address} needs its key; set FUSELINE_API_KEY, or give the client api_key ({details})"
        raise Error(details, code)

    def _without(self, call: _Call, place: int, predicate: str, code: str) -> list[_Call]:
        """Fails one input. The rest go in halves, or a call of many bad ones would be sent once for each."""
        index, _ = call.inputs.pop(place)
        if predicate.startswith(" is not an image"):
            predicate += "; a str is a text, so give a file as a pathlib.Path"
        self._results[index] = InputError(index, predicate, code)
        return _halves(call.inputs)

    def _after_outage(self, call: _Call, details: str) -> list[_Call]:
        connection = self._connection
        connection._outages += 1
        if not connection._expected or self._out_of_patience():
            tls = ", with TLS that fits tls_ca and tls_cert" if connection.uses_tls else ""
            raise UnavailableError(
                f"cannot reach a server at {connection.address}; check that `fuseline serve` is running and"
                f" that this is its gRPC port{tls} ({details})",
                "UNAVAILABLE",
            )
        if not self._warned:
            self._warned = True
            log.warning(
                "%s does not answer; trying for up to %g s (%s)",
                connection.address,
                connection.patience,
                details,
            )
        return [_later(call)]

    def _after_refusal(self, call: _Call, details: str) -> list[_Call]:
        # While our own calls fill the queue, the server is working for us, however slowly.
        if self._out_of_patience() and not self._in_flight():
            patience = self._connection.patience
            raise UnavailableError(f"the server was full for {patience:g} s: {details}", "RESOURCE_EXHAUSTED")
        if call.refusals >= _REFUSALS_BEFORE_HALVING and len(call.inputs) > 1 and not self._in_flight():
            return _halves(call.inputs)
        return [_later(call)]

    def _out_of_patience(self) -> bool:
        if self._stuck_since is None:
            self._stuck_since = time.monotonic()
        return time.monotonic() - self._stuck_since >= self._connection.patience


def _halves(inputs: list[tuple[int, Encoded]]) -> list[_Call]:
    middle = len(inputs) // 2
    return [_Call(half) for half in (inputs[:middle], inputs[middle:]) if half]


# Not the module's own generator, whose sequence a user may have seeded.
_jitter = random.SystemRandom()


def _later(call: _Call) -> _Call:
    pause = min(_FIRST_PAUSE * 2 ** min(call.refusals, 16), _LONGEST_PAUSE)
    call.not_before = time.monotonic() + pause * _jitter.uniform(0.5, 1)
    call.refusals += 1
    return call
