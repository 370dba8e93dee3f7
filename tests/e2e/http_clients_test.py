"""The clients that people use with TEI and OpenAI, as they come, against sentence-transformers."""

import asyncio

import numpy as np
import pytest
from serving import MINILM, Server, cosines

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
KEY = "test-key"
TEXTS = ["The door is blue.", "Bees swarm in late spring.", "Zoë's CAFÉ—isn't in 東京?!"]
QUERY = "when do bees swarm"


@pytest.fixture(scope="module")
def served(program):
    with Server(program, MINILM, RERANKER, "--api-key", KEY) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture(scope="module")
def expected(server, reference_vectors):
    """The vectors of TEXTS, and last that of QUERY."""
    with server.client() as client:
        return reference_vectors(client.models()["all-MiniLM-L6-v2"], [*TEXTS, QUERY])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_hugging_face_inference_client(served, expected):
    from huggingface_hub import InferenceClient
    from huggingface_hub.errors import HfHubHTTPError

    client = InferenceClient(served.url, token=KEY)
    assert_close(client.feature_extraction(TEXTS), expected[:3])
    cut = InferenceClient(f"{served.url}/embed", token=KEY).feature_extraction(
        QUERY, normalize=False, truncate=True, truncation_direction="left", dimensions=8
    )
    assert_close(cosines(cut, expected[3:, :8]), [1])
    assert_close(client.sentence_similarity(QUERY, TEXTS), expected[:3] @ expected[3])
    endpoint = InferenceClient(served.url, token=KEY, provider="hf-inference")
    assert endpoint.health_check() and endpoint.get_endpoint_info()["model_id"] == MINILM
    with pytest.raises(HfHubHTTPError, match="input 0 has 302 tokens"):
        client.feature_extraction("cat " * 300, truncate=False)


def test_llama_index(served, expected):
    import torch
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
    from llama_index.postprocessor.tei_rerank import TextEmbeddingInference
    from sentence_transformers import CrossEncoder

    embedder = TextEmbeddingsInference(MINILM, base_url=served.url, auth_token=KEY)
    assert_close(embedder.get_text_embedding_batch(TEXTS), expected[:3])
    assert_close(asyncio.run(embedder.aget_query_embedding(QUERY)), expected[3])

    reranker = TextEmbeddingInference(top_n=3, base_url=served.url, auth_token=f"Bearer {KEY}")
    ours = reranker.postprocess_nodes([NodeWithScore(node=TextNode(text=t)) for t in TEXTS], query_str=QUERY)
    theirs = CrossEncoder(RERANKER, device="cpu").rank(QUERY, TEXTS, activation_fn=torch.nn.Sigmoid())
    assert [node.text for node in ours] == [TEXTS[rank["corpus_id"]] for rank in theirs]
    np.testing.assert_allclose([node.score for node in ours], [rank["score"] for rank in theirs], rtol=1e-3)


def test_openai(served, expected):
    import openai

    with openai.OpenAI(base_url=f"{served.url}/v1", api_key=KEY) as client:
        default = client.embeddings.create(model="text-embedding-3-small", input=TEXTS)  # Asks for base64.
        plain = client.embeddings.create(model=MINILM, input=TEXTS, encoding_format="float")
        ours = [np.array([one.embedding for one in reply.data], np.float32) for reply in (default, plain)]
        np.testing.assert_array_equal(*ours)
        assert_close(ours[0], expected[:3])

        short = client.embeddings.create(model=MINILM, input=QUERY, dimensions=64)
        assert_close(short.data[0].embedding, expected[3, :64] / np.linalg.norm(expected[3, :64]))
        assert short.usage.prompt_tokens == 6
        assert [model.id for model in client.models.list()] == ["all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"]
        assert client.models.retrieve(RERANKER).id == "ms-marco-MiniLM-L6-v2"
        with pytest.raises(openai.AuthenticationError) as failure:
            client.with_options(api_key="wrong").embeddings.create(model=MINILM, input=QUERY)
        assert failure.value.code == "permission_denied"


def test_langchain(served, expected, monkeypatch):
    import openai
    import tiktoken
    from langchain_openai import OpenAIEmbeddings

    settings = {"model": MINILM, "base_url": f"{served.url}/v1", "api_key": KEY}
    embeddings = OpenAIEmbeddings(**settings, check_embedding_ctx_length=False)
    assert_close([*embeddings.embed_documents(TEXTS), embeddings.embed_query(QUERY)], expected)

    # By default it sends the ids of a vocabulary that it downloads. One of bytes stands in for that.
    ranks = {bytes([byte]): byte for byte in range(256)}
    vocabulary = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda _: vocabulary)
    with pytest.raises(openai.UnprocessableEntityError, match="check_embedding_ctx_length=False"):
        OpenAIEmbeddings(**settings).embed_documents(TEXTS)
