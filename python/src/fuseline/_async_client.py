"""The client for coroutines."""

# A str is also an iterable, and the overload for a lone input must win.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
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

Many = Iterable[Input] | AsyncIterable[Input]


async def _in_turn(values: Iterable[Any]) -> AsyncIterator[Any]:
    for value in values:
        yield value


def _waker(woken: asyncio.Event) -> Callable[[], None]:
    """Sets it from any thread."""
    loop = asyncio.get_running_loop()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # A cancelled call may outlive the loop.
            loop.call_soon_threadsafe(woken.set)

    return wake


class AsyncClient(Connection):
    """Client for asyncio. It also takes asynchronous iterables, and cancelling a method cancels its calls."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._channel.close)

    async def embed(self, inputs: One | Many, **options: Unpack[EmbedOptions]) -> Array:
        """A row for each input, or a vector for a lone one."""
        task = tasks.embed(options)
        vectors = await self._all(task, inputs)
        if is_one(inputs):
            return vectors[0]
        return np.stack(vectors) if vectors else tasks.no_vectors(task, await self.models(), self.model)

    @overload
    def embed_each(
        self, inputs: Many, *, keep_going: Literal[False] = False, **options: Unpack[EmbedOptions]
    ) -> AsyncIterator[Array]: ...
    @overload
    def embed_each(
        self, inputs: Many, *, keep_going: bool, **options: Unpack[EmbedOptions]
    ) -> AsyncIterator[Array | InputError]: ...
    def embed_each(
        self, inputs: Many, *, keep_going: bool = False, **options: Unpack[EmbedOptions]
    ) -> AsyncIterator[Array | InputError]:
        """Each vector in turn, in constant memory. With `keep_going`, a bad input gives its error instead."""
        return self._each(tasks.embed(options), inputs, keep_going)

    @overload
    async def embed_sparse(self, inputs: One, **options: Unpack[VectorOptions]) -> SparseVector: ...
    @overload
    async def embed_sparse(self, inputs: Many, **options: Unpack[VectorOptions]) -> list[SparseVector]: ...
    async def embed_sparse(self, inputs: Any, **options: Unpack[VectorOptions]) -> Any:
        """For each input, the values of its vector that are not 0. Needs a SPLADE model."""
        return await self._shaped(tasks.embed_sparse(options), inputs)

    @overload
    async def embed_tokens(self, inputs: One, **options: Unpack[EmbedOptions]) -> Array: ...
    @overload
    async def embed_tokens(self, inputs: Many, **options: Unpack[EmbedOptions]) -> list[Array]: ...
    async def embed_tokens(self, inputs: Any, **options: Unpack[EmbedOptions]) -> Any:
        """For each input, a matrix with a row for each of its tokens."""
        return await self._shaped(tasks.embed_tokens(options), inputs)

    async def rerank(
        self, query: str, texts: Iterable[str] | AsyncIterable[str], **options: Unpack[RerankOptions]
    ) -> list[Rank]:
        """How well each text answers the query, the best first."""
        return tasks.best_first(await self._all(tasks.rerank(query, options), texts), options)

    @overload
    async def classify(self, inputs: One, **options: Unpack[ClassifyOptions]) -> Classification: ...
    @overload
    async def classify(self, inputs: Many, **options: Unpack[ClassifyOptions]) -> list[Classification]: ...
    async def classify(self, inputs: Any, **options: Unpack[ClassifyOptions]) -> Any:
        """For each input, its labels and their scores."""
        return await self._shaped(tasks.classify(options), inputs)

    @overload
    async def tag(self, inputs: One, **options: Unpack[Options]) -> Tagging: ...
    @overload
    async def tag(self, inputs: Many, **options: Unpack[Options]) -> list[Tagging]: ...
    async def tag(self, inputs: Any, **options: Unpack[Options]) -> Any:
        """For each text, its entities."""
        return await self._shaped(tasks.tag(options), inputs)

    @overload
    async def generate(self, inputs: One, **options: Unpack[GenerateOptions]) -> Generation: ...
    @overload
    async def generate(self, inputs: Many, **options: Unpack[GenerateOptions]) -> list[Generation]: ...
    async def generate(self, inputs: Any, **options: Unpack[GenerateOptions]) -> Any:
        """For each input, the text that the model writes."""
        return await self._shaped(tasks.generate(options), inputs)

    async def generate_stream(
        self, text: str | Sequence[int], **options: Unpack[GenerateOptions]
    ) -> AsyncGenerator[Generation, None]:
        """The same for one text or its token ids, in pieces as they are made. Closing it cancels the call."""
        (stream,) = await self._all(tasks.generate_stream(options), [text_or_ids(text)])
        woken = asyncio.Event()
        with stream.watched(_waker(woken)):
            while (replies := stream.take()) is not None:
                for reply in replies:
                    for piece in tasks.generations(reply):
                        yield piece
                await woken.wait()
                woken.clear()

    @overload
    async def encode_image(self, images: One, **options: Unpack[LatentOptions]) -> Array: ...
    @overload
    async def encode_image(self, images: Many, **options: Unpack[LatentOptions]) -> list[Array]: ...
    async def encode_image(self, images: Any, **options: Unpack[LatentOptions]) -> Any:
        """For each image, the mean of its latents: [channels, height, width]."""
        return await self._shaped(tasks.encode_image(options), images)

    @overload
    async def latent_distribution(
        self, images: One, **options: Unpack[LatentOptions]
    ) -> LatentDistribution: ...
    @overload
    async def latent_distribution(
        self, images: Many, **options: Unpack[LatentOptions]
    ) -> list[LatentDistribution]: ...
    async def latent_distribution(self, images: Any, **options: Unpack[LatentOptions]) -> Any:
        """The same with their standard deviations, for sampling."""
        return await self._shaped(tasks.latent_distribution(options), images)

    async def decode_latents(self, latents: Any, **options: Unpack[DecodeLatentsOptions]) -> Any:
        """For each array or tensor of [channels, height, width], a file's bytes, or with "rgb" its pixels."""
        one = is_one_latent(latents)
        images = await self._all(tasks.decode_latents(options), [latents] if one else latents)
        return images[0] if one else images

    @overload
    async def tokenize(self, inputs: One, **options: Unpack[TokenizeOptions]) -> Tokenization: ...
    @overload
    async def tokenize(self, inputs: Many, **options: Unpack[TokenizeOptions]) -> list[Tokenization]: ...
    async def tokenize(self, inputs: Any, **options: Unpack[TokenizeOptions]) -> Any:
        """For each text or pair, the tokens that the model makes of it."""
        return await self._shaped(tasks.tokenize(options), inputs)

    async def models(self) -> list[Model]:
        """The models that the server has loaded."""
        return await self._shaped(tasks.LIST_MODELS, "")

    async def _shaped(self, task: Task[R], inputs: Any) -> Any:
        results = await self._all(task, inputs)
        return results[0] if is_one(inputs) else results

    async def _all(self, task: Task[R], inputs: Any) -> list[R]:
        return [result async for result in self._each(task, inputs)]

    async def _each(self, task: Task[R], inputs: Any, keep_going: bool = False) -> AsyncIterator[Any]:
        if isinstance(inputs, AsyncIterable):
            values = aiter(inputs)
        else:
            inputs = as_many(inputs)
            values = _in_turn(inputs)
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        with Run(self, task, _waker(woken)) as run, self._bar(inputs) as bar:
            while not run.done:
                timer = loop.call_later(run.pause(), woken.set)
                await woken.wait()
                timer.cancel()
                woken.clear()
                while run.wants_input:
                    if (value := await anext(values, _END)) is _END:
                        run.end()
                        break
                    if is_one(value) and not isinstance(value, str | bytes):  # To be read or compressed.
                        item = await asyncio.to_thread(prepare, task.encode, run.added, value)
                    else:
                        item = prepare(task.encode, run.added, value)
                    if run.add(item):
                        break
                for result in run.step():
                    if isinstance(result, InputError) and not keep_going:
                        raise result
                    bar.update()
                    yield result
