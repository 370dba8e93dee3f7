"""The client of the Fuseline inference server: `Client("localhost:8001").embed(texts)`."""

import pkgutil

from ._async_client import AsyncClient
from ._bulk.store import Shard, read_shards
from ._client import Client
from ._errors import Error, InputError, JobError, UnavailableError
from ._results import (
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

# Stubs that a user generates from the .proto are `fuseline.v1`, which this package must not hide.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "AsyncClient",
    "Classification",
    "Client",
    "Entity",
    "Error",
    "Generation",
    "InputError",
    "JobError",
    "Label",
    "LatentDistribution",
    "Model",
    "Plan",
    "PlanPart",
    "Rank",
    "Shard",
    "SparseVector",
    "Tagging",
    "Token",
    "Tokenization",
    "UnavailableError",
    "read_shards",
]
