"""Takes the records that a folder lacks through the server, a shard at a time."""

import collections
import contextlib
import itertools
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .. import _tasks as tasks
from .._client import Client
from .._errors import Error, InputError, JobError
from .identity import check_same, describe_model, probe_input
from .records import Record
from .source import Source
from .store import Shard, Store

# So that a kill costs little, however slow the model.
_SHARD_SECONDS = 300


class _Outcome(NamedTuple):
    id: str | int | None
    where: str
    vector: Any = None
    truncated: bool = False
    problem: str | None = None


class Job:
    def __init__(
        self, client: Client, source: Source, store: Store, model: str | None, options: dict[str, Any]
    ) -> None:
        """`store.job`, if there is one, has been checked against the source and the options."""
        self._client, self._source, self._store, self._options = client, source, store, options
        if store.job and not model:  # Among several, the one that it began with.
            known = [one.name for one in client.models()]
            model = store.job["model"]["name"] if store.job["model"]["name"] in known else None
        self.model = describe_model(client, model, source.modality, options)
        if store.job:
            check_same("model", store.job["model"], self.model)
        self._outages = client._outages  # As of the last look at the model.
        self._task, self._no_vectors = self._make_task()
        self._pending: list[_Outcome] = []

    def run(self, shard_size: int) -> None:
        """What was embedded before an error or an interrupt is kept."""
        done = self._store.tally.records
        bar = tqdm(total=self._source.count, initial=done, unit=" records", disable=None)
        due = time.monotonic() + _SHARD_SECONDS
        try:
            with bar, contextlib.closing(self._outcomes(done)) as outcomes:
                for outcome in outcomes:
                    if self._client._outages != self._outages:
                        self._commit()
                        self._check_model()
                    self._pending.append(outcome)
                    bar.update()
                    if len(self._pending) >= shard_size or time.monotonic() > due:
                        self._commit()
                        due = time.monotonic() + _SHARD_SECONDS
        except (Error, KeyboardInterrupt):
            with contextlib.suppress(Error):
                self._commit()
            raise
        self._commit()
        if self._store.tally.records != self._source.count:
            raise self._source.changed()

    def _make_task(self) -> tuple[tasks.Task[tuple[Any, bool]], Any]:
        """With what a shard holds if all its records are skipped. The server checks the options here."""
        options: Any = {name: value for name, value in self._options.items() if value is not None}
        options["model"] = self.model["name"]
        task: tasks.Task[Any]
        if not self.model["sparse"]:
            task = tasks.embed(options)
            trial = options | {"truncation": None}
            no_vectors: Any = self._client.embed([probe_input(self._source.modality)], **trial)[:0]
        elif options.pop("dtype") != "float32" or "dimensions" in options:
            raise JobError(
                f"{self.model['name']} gives sparse vectors, which take no --dtype or --dimensions"
            )
        else:
            task, no_vectors = tasks.embed_sparse(options), []

        def read(reply: Any) -> list[tuple[Any, bool]]:
            return list(zip(task.read(reply), (one.truncated for one in reply.embeddings)))

        return tasks.Task(task.method, task.fields, read), no_vectors

    def _outcomes(self, done: int) -> Generator[_Outcome, None, None]:
        """A record with a problem goes along as None, which the client fails in its turn without a call."""
        waiting: collections.deque[Record] = collections.deque()

        def values() -> Iterator[Any]:
            for record in itertools.islice(self._source.records(), done, None):
                waiting.append(record._replace(value=None))
                yield record.value

        with contextlib.closing(self._client._each(self._task, values(), keep_going=True)) as results:
            for result in results:
                record = waiting.popleft()
                if isinstance(result, InputError):
                    reason = result.predicate
                    reason = reason[2:] if reason.startswith(": ") else f"it{reason}"
                    yield _Outcome(record.id, record.where, problem=record.problem or reason)
                else:
                    yield _Outcome(record.id, record.where, *result)

    def _check_model(self) -> None:
        """A server that restarts may come back with another model under the same name."""
        outages = self._client._outages
        current = describe_model(self._client, self.model["name"], self._source.modality, self._options)
        check_same("model", self.model, current)
        self._outages = outages

    def _commit(self) -> None:
        # Taken first, so that an interrupt in the middle cannot have them written twice.
        outcomes, self._pending = self._pending, []
        if not outcomes:
            return
        # What is pending at an outage came before it. Otherwise a proxy may have hidden one.
        if self._client._outages == self._outages:
            self._check_model()
        self._source.check_unchanged()
        good = [one for one in outcomes if one.problem is None]
        vectors: Any = [one.vector for one in good]
        if not self.model["sparse"]:
            vectors = np.stack(vectors) if good else self._no_vectors
        skipped = [
            {"id": one.id, "where": one.where, "error": one.problem} for one in outcomes if one.problem
        ]
        shard = Shard([one.id for one in good if one.id is not None], vectors, skipped)
        dimensions = self._options["dimensions"] or self.model["dimensions"]
        self._store.append(shard, dimensions, truncated=sum(one.truncated for one in good))
