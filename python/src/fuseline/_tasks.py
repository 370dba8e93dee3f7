"""For each method, how to ask about some inputs and how to read the reply. Nothing here waits or sends."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from . import _options as opts
from ._errors import Error
from ._inputs import Encoded, encode_input, encode_latents, encode_text
from ._results import (
    Array,
    Classification,
    Entity,
    Generation,
    Label,
    LatentDistribution,
    Model,
    Plan,
    PlanPart,
    Rank,
    SparseVector,
    Tagging,
    Token,
    Tokenization,
)
from ._schema import enum_word
from ._stream import Stream

R = TypeVar("R")

_FLOATS = opts.FORMATS["float32"]
_DTYPES = dict(zip(opts.FORMATS.values(), ("<f4", "<f2", "i1", "u1")))


@dataclasses.dataclass(frozen=True)
class Task(Generic[R]):
    method: str
    fields: dict[str, Any]  # Those that every request has.
    read: Callable[[Any], list[R]]  # From a reply to one result for each input, in their order.
    inputs_field: str | None = "inputs"
    encode: Callable[[Any], Encoded] = encode_input


def _copy(kind: type[R], source: Any, **given: Any) -> R:
    """A dataclass with a message's fields of the same names."""
    names: tuple[str, ...] = kind.__match_args__  # type: ignore[attr-defined]
    return kind(*(given[name] if name in given else getattr(source, name) for name in names))


def _embed_fields(options: Any, allowed: type, output: str) -> dict[str, Any]:
    return {"format": _FLOATS, "output": f"EMBED_OUTPUT_{output}"} | opts.request_fields(options, allowed)


def _values(embedding: Any, fields: dict[str, Any]) -> Array:
    return np.frombuffer(embedding.data, _DTYPES[fields["format"]]).copy()  # A copy can be written to.


def embed(options: opts.EmbedOptions) -> Task[Array]:
    fields = _embed_fields(options, opts.EmbedOptions, "DENSE")
    return Task("Embed", fields, lambda reply: [_values(one, fields) for one in reply.embeddings])


def embed_tokens(options: opts.EmbedOptions) -> Task[Array]:
    fields = _embed_fields(options, opts.EmbedOptions, "TOKENS")

    def read(reply: Any) -> list[Array]:
        return [_values(one, fields).reshape(one.token_count, -1) for one in reply.embeddings]

    return Task("Embed", fields, read)


def embed_sparse(options: opts.VectorOptions) -> Task[SparseVector]:
    fields = _embed_fields(options, opts.VectorOptions, "SPARSE")

    def read(reply: Any) -> list[SparseVector]:
        return [
            SparseVector(np.fromiter(one.indices, np.int32), _values(one, fields), reply.dimensions)
            for one in reply.embeddings
        ]

    return Task("Embed", fields, read)


def choose_embedder(models: list[Model], name: str | None, modality: str | None = None) -> Model:
    """The model that the server would take for an Embed call."""
    embedders = [model for model in models if "embed" in model.tasks]
    fit = [model for model in embedders if modality in (None, *model.modalities)]
    if name:
        fit = [model for model in fit if model.name == name] or [m for m in fit if m.id == name][:1]
    if len(fit) == 1:
        return fit[0]
    wanted = f"embeds {modality}s" if modality else "embeds"
    if fit:
        raise Error(f"more than one model {wanted}; name one of {', '.join(model.name for model in fit)}")
    known = ", ".join(model.name for model in models)
    raise Error(
        f"no model {f'called {name!r} ' if name else ''}{wanted}; the server has {known}", "NOT_FOUND"
    )


def no_vectors(task: Task[Array], models: list[Model], default_model: str | None) -> Array:
    """A matrix without rows, which joins with those that `task` gives for inputs."""
    model = choose_embedder(models, task.fields.get("model", default_model))
    width = task.fields.get("dimensions", model.dimensions)
    if task.fields["format"] == opts.FORMATS["binary"]:
        width = (width + 7) // 8
    return np.empty((0, width), _DTYPES[task.fields["format"]])


def rerank(query: str, options: opts.RerankOptions) -> Task[Rank]:
    """Its ranks are numbered within their calls, until `best_first` has them all."""
    fields = opts.request_fields(options, opts.RerankOptions) | {"query": opts.check_text("query", query)}
    fields.pop("top_n", None)

    def read(reply: Any) -> list[Rank]:
        return [_copy(Rank, rank) for rank in sorted(reply.ranks, key=lambda rank: rank.index)]

    return Task("Rerank", fields, read, "texts", encode_text)


def best_first(ranks: list[Rank], options: opts.RerankOptions) -> list[Rank]:
    numbered = [Rank(index, rank.score, rank.truncated) for index, rank in enumerate(ranks)]
    return sorted(numbered, key=lambda rank: -rank.score)[: options.get("top_n")]


def classify(options: opts.ClassifyOptions) -> Task[Classification]:
    def read(reply: Any) -> list[Classification]:
        return [
            Classification([_copy(Label, score) for score in one.scores], one.truncated)
            for one in reply.classifications
        ]

    return Task("Classify", opts.request_fields(options, opts.ClassifyOptions), read)


def tag(options: opts.Options) -> Task[Tagging]:
    def read(reply: Any) -> list[Tagging]:
        return [Tagging([_copy(Entity, e) for e in one.entities], one.truncated) for one in reply.taggings]

    return Task("Tag", opts.request_fields(options, opts.Options), read)


def generations(reply: Any) -> list[Generation]:
    return [
        _copy(
            Generation,
            one,
            token_ids=list(one.token_ids),
            finish_reason=enum_word(one, "finish_reason", one.finish_reason) if one.finish_reason else None,
        )
        for one in reply.outputs
    ]


def generate(options: opts.GenerateOptions) -> Task[Generation]:
    return Task("Generate", opts.request_fields(options, opts.GenerateOptions), generations)


def generate_stream(options: opts.GenerateOptions) -> Task[Stream]:
    """For one input."""
    return Task("GenerateStream", opts.request_fields(options, opts.GenerateOptions), lambda stream: [stream])


def _latents(one: Any) -> Array:
    return np.frombuffer(one.data, "<f4").reshape(one.channels, one.height, one.width).copy()


def encode_image(options: opts.LatentOptions) -> Task[Array]:
    fields = {"format": _FLOATS} | opts.request_fields(options, opts.LatentOptions)
    return Task("EncodeImage", fields, lambda reply: [_latents(one) for one in reply.latents])


def latent_distribution(options: opts.LatentOptions) -> Task[LatentDistribution]:
    def read(reply: Any) -> list[LatentDistribution]:
        return [LatentDistribution(*map(_latents, both)) for both in zip(reply.latents, reply.deviations)]

    return Task("EncodeImage", encode_image(options).fields | {"deviations": True}, read)


def decode_latents(options: opts.DecodeLatentsOptions) -> Task[Any]:
    fields = opts.request_fields(options, opts.DecodeLatentsOptions)

    def image(one: Any) -> Any:
        if fields.get("format") != opts.IMAGE_FORMATS["rgb"]:
            return one.data
        return np.frombuffer(one.data, np.uint8).reshape(one.height, one.width, 3).copy()

    return Task(
        "DecodeLatents", fields, lambda reply: [image(one) for one in reply.images], "latents", encode_latents
    )


def tokenize(options: opts.TokenizeOptions) -> Task[Tokenization]:
    def read(reply: Any) -> list[Tokenization]:
        return [
            Tokenization([_copy(Token, token) for token in one.tokens], one.truncated)
            for one in reply.tokenizations
        ]

    return Task("Tokenize", opts.request_fields(options, opts.TokenizeOptions), read)


def _plan_part(part: Any) -> PlanPart:
    return _copy(
        PlanPart,
        part,
        modality=enum_word(part, "modality", part.modality),
        kept_layers=list(part.kept_layers),
    )


def _plan(plan: Any) -> Plan:
    return _copy(Plan, plan, parts=[_plan_part(part) for part in plan.parts])


def _model(model: Any) -> Model:
    return _copy(
        Model,
        model,
        tasks=[enum_word(model, "tasks", task) for task in model.tasks],
        modalities=[enum_word(model, "modalities", modality) for modality in model.modalities],
        scoring=enum_word(model, "scoring", model.scoring) if model.scoring else None,
        prompts=dict(model.prompts),
        labels=list(model.labels),
        plan=_plan(model.plan) if model.HasField("plan") else None,
    )


# It is run on one input, which is not sent.
LIST_MODELS = Task("ListModels", {}, lambda reply: [[_model(model) for model in reply.models]], None)
