"""What the methods return. The fields mean what those of the same name do in inference.proto."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, slots=True, eq=False)
class SparseVector:
    """The values that are not 0, and their places in ascending order. For SPLADE those are token ids."""

    indices: NDArray[np.int32]
    values: NDArray[np.float32]
    dimensions: int

    def to_dense(self) -> NDArray[np.float32]:
        dense = np.zeros(self.dimensions, np.float32)
        dense[self.indices] = self.values
        return dense


@dataclass(frozen=True, slots=True)
class Rank:
    index: int  # In the caller's texts.
    score: float
    truncated: bool


@dataclass(frozen=True, slots=True)
class Label:
    label: str
    index: int  # In Model.labels.
    score: float


@dataclass(frozen=True, slots=True)
class Classification:
    scores: list[Label]  # The best first.
    truncated: bool

    @property
    def label(self) -> str:
        return self.scores[0].label

    @property
    def score(self) -> float:
        return self.scores[0].score


@dataclass(frozen=True, slots=True)
class Entity:
    """`text` is `input[start:end]`."""

    label: str
    score: float
    text: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Tagging:
    entities: list[Entity]
    truncated: bool  # Then the part that was cut off was not searched.


@dataclass(frozen=True, slots=True)
class Generation:
    """A whole result, or a piece of one. Only the last piece has more than `text` and `token_ids`."""

    text: str
    token_ids: list[int]
    finish_reason: str | None  # "stop" or "length".
    new_token_count: int
    input_token_count: int
    truncated: bool


@dataclass(frozen=True, slots=True, eq=False)
class LatentDistribution:
    """Both are [channels, height, width]. A sample is `mean + deviation * noise`."""

    mean: NDArray[np.float32]
    deviation: NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Token:
    """It came from `input.encode()[start_byte:end_byte]`."""

    id: int
    text: str
    start_byte: int
    end_byte: int
    special: bool
    type_id: int


@dataclass(frozen=True, slots=True)
class Tokenization:
    tokens: list[Token]
    truncated: bool

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]


@dataclass(frozen=True, slots=True)
class PlanPart:
    modality: str
    layers: int  # In 8 bits.
    work_share: float
    kept_layers: list[str]
    mean_cosine: float
    least_cosine: float
    samples: int


@dataclass(frozen=True, slots=True)
class Plan:
    """Which of a model's layers run in 8 bits, and what that cost on the samples."""

    id: str
    other_precision: str
    parts: list[PlanPart]


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    id: str
    commit: str
    architecture: str
    tasks: list[str]  # The names of methods, such as "embed". The main one is first.
    modalities: list[str]  # Of "text" and "image".
    precision: str
    max_input_tokens: int
    max_batch_tokens: int
    dimensions: int
    pooling: str
    normalizes: bool
    prompts: dict[str, str]
    default_prompt_name: str
    labels: list[str]
    image_width: int
    image_height: int
    token_dimensions: int
    sparse: bool
    scoring: str | None  # "softmax", "sigmoid" or "raw".
    image_tokens: int
    plan: Plan | None  # For "int8" and "fp8".
    max_new_tokens: int = 0
    kv_cache_slots: int = 0
    latent_channels: int = 0
    latent_stride: int = 0
    max_image_pixels: int = 0
    scaling_factor: float = 0
    shift_factor: float = 0
