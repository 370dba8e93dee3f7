"""The client for threads."""

# A str is also an iterable, and the overload for a lone input must win.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from . import _tasks as tasks
from ._connection import Connection
from ._errors import InputError
from ._inputs import Input, One, as_many, is_one, is_one_latent, prepare, text_or_ids
from ._options import (
    ClassifyOptions,
    DecodeLatentsOptions,
    EmbedOptions,
    GenerateOptions,
    LatentOptions,
    Options,
    RerankOptions,
    TokenizeOptions,
    VectorOptions,
)
from ._results import (
    Array,
    Classification,
    Generation,
    LatentDistribution,
    Model,
    Rank,
    SparseVector,
    Tagging,
    Tokenization,
)
from ._run import Run
from ._tasks import R, Task

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_END = object()


class Client(Connection):
    """Calls a Fuseline server. Threads may share one.

    Each method takes any iterable of inputs and keeps their order. A lone text or image gets a lone result.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def embed(self, inputs: One | Iterable[Input], **options: Unpack[EmbedOptions]) -> Array:
        """A row for each input, or a vector for a lone one."""
        task = tasks.embed(options)
        vectors = self._all(task, inputs)
        if is_one(inputs):
            return vectors[0]
        return np.stack(vectors) if vectors else tasks.no_vectors(task, self.models(), self.model)

    @overload
    def embed_each(
        self, inputs: Iterable[Input], *, keep_going: Literal[False] = False, **options: Unpack[EmbedOptions]
    ) -> Iterator[Array]: ...
    @overload
    def embed_each(
        self, inputs: Iterable[Input], *, keep_going: bool, **options: Unpack[EmbedOptions]
    ) -> Iterator[Array | InputError]: ...
    def embed_each(
        self, inputs: Iterable[Input], *, keep_going: bool = False, **options: Unpack[EmbedOptions]
    ) -> Iterator[Array | InputError]:
        """Each vector in turn, in constant memory. With `keep_going`, a bad input gives its error instead."""
        return self._each(tasks.embed(options), inputs, keep_going)

    @overload
    def embed_sparse(self, inputs: One, **options: Unpack[VectorOptions]) -> SparseVector: ...
    @overload
    def embed_sparse(
        self, inputs: Iterable[Input], **options: Unpack[VectorOptions]
    ) -> list[SparseVector]: ...
    def embed_sparse(self, inputs: Any, **options: Unpack[VectorOptions]) -> Any:
        """For each input, the values of its vector that are not 0. Needs a SPLADE model."""
        return self._shaped(tasks.embed_sparse(options), inputs)

    @overload
    def embed_tokens(self, inputs: One, **options: Unpack[EmbedOptions]) -> Array: ...
    @overload
    def embed_tokens(self, inputs: Iterable[Input], **options: Unpack[EmbedOptions]) -> list[Array]: ...
    def embed_tokens(self, inputs: Any, **options: Unpack[EmbedOptions]) -> Any:
        """For each input, a matrix with a row for each of its tokens."""
        return self._shaped(tasks.embed_tokens(options), inputs)

    def rerank(self, query: str, texts: Iterable[str], **options: Unpack[RerankOptions]) -> list[Rank]:
        """How well each text answers the query, the best first."""
        return tasks.best_first(self._all(tasks.rerank(query, options), texts), options)

    @overload
    def classify(self, inputs: One, **options: Unpack[ClassifyOptions]) -> Classification: ...
    @overload
    def classify(
        self, inputs: Iterable[Input], **options: Unpack[ClassifyOptions]
    ) -> list[Classification]: ...
    def classify(self, inputs: Any, **options: Unpack[ClassifyOptions]) -> Any:
        """For each input, its labels and their scores."""
        return self._shaped(tasks.classify(options), inputs)

    @overload
    def tag(self, inputs: One, **options: Unpack[Options]) -> Tagging: ...
    @overload
    def tag(self, inputs: Iterable[Input], **options: Unpack[Options]) -> list[Tagging]: ...
    def tag(self, inputs: Any, **options: Unpack[Options]) -> Any:
        """For each text, its entities."""
        return self._shaped(tasks.tag(options), inputs)

    @overload
    def generate(self, inputs: One, **options: Unpack[GenerateOptions]) -> Generation: ...
    @overload
    def generate(self, inputs: Iterable[Input], **options: Unpack[GenerateOptions]) -> list[Generation]: ...
    def generate(self, inputs: Any, **options: Unpack[GenerateOptions]) -> Any:
        """For each input, the text that the model writes."""
        return self._shaped(tasks.generate(options), inputs)

    def generate_stream(
        self, text: str | Sequence[int], **options: Unpack[GenerateOptions]
    ) -> Generator[Generation, None, None]:
        """The same for one text or its token ids, in pieces as they are made. Closing it cancels the call."""
        (stream,) = self._all(tasks.generate_stream(options), [text_or_ids(text)])
        woken = threading.Event()
        with stream.watched(woken.set):
            while (replies := stream.take()) is not None:
                for reply in replies:
                    yield from tasks.generations(reply)
                woken.wait()
                woken.clear()

    @overload
    def encode_image(self, images: One, **options: Unpack[LatentOptions]) -> Array: ...
    @overload
    def encode_image(self, images: Iterable[Input], **options: Unpack[LatentOptions]) -> list[Array]: ...
    def encode_image(self, images: Any, **options: Unpack[LatentOptions]) -> Any:
        """For each image, the mean of its latents: [channels, height, width]."""
        return self._shaped(tasks.encode_image(options), images)

    @overload
    def latent_distribution(self, images: One, **options: Unpack[LatentOptions]) -> LatentDistribution: ...
    @overload
    def latent_distribution(
        self, images: Iterable[Input], **options: Unpack[LatentOptions]
    ) -> list[LatentDistribution]: ...
    def latent_distribution(self, images: Any, **options: Unpack[LatentOptions]) -> Any:
        """The same with their standard deviations, for sampling."""
        return self._shaped(tasks.latent_distribution(options), images)

    def decode_latents(self, latents: Any, **options: Unpack[DecodeLatentsOptions]) -> Any:
        """For each array or tensor of [channels, height, width], a file's bytes, or with "rgb" its pixels."""
        one = is_one_latent(latents)
        images = self._all(tasks.decode_latents(options), [latents] if one else latents)
        return images[0] if one else images

    @overload
    def tokenize(self, inputs: One, **options: Unpack[TokenizeOptions]) -> Tokenization: ...
    @overload
    def tokenize(self, inputs: Iterable[Input], **options: Unpack[TokenizeOptions]) -> list[Tokenization]: ...
    def tokenize(self, inputs: Any, **options: Unpack[TokenizeOptions]) -> Any:
        """For each text or pair, the tokens that the model makes of it."""
        return self._shaped(tasks.tokenize(options), inputs)

    def models(self) -> list[Model]:
        """The models that the server has loaded."""
        return self._shaped(tasks.LIST_MODELS, "")

    def _shaped(self, task: Task[R], inputs: Any) -> Any:
        results = self._all(task, inputs)
        return results[0] if is_one(inputs) else results

    def _all(self, task: Task[R], inputs: Any) -> list[R]:
        return list(self._each(task, inputs))

    def _each(self, task: Task[R], inputs: Any, keep_going: bool = False) -> Generator[Any, None, None]:
        inputs = as_many(inputs)
        values = iter(inputs)
        woken = threading.Event()
        with Run(self, task, woken.set) as run, self._bar(inputs) as bar:
            while not run.done:
                woken.wait(run.pause())
                woken.clear()
                while run.wants_input:
                    if (value := next(values, _END)) is _END:
                        run.end()
                    elif run.add(prepare(task.encode, run.added, value)):
                        break
                for result in run.step():
                    if isinstance(result, InputError) and not keep_going:
                        raise result
                    bar.update()
                    yield result
