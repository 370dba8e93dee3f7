"""Each method of the client against plain calls to the same server."""

import asyncio
import dataclasses
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import fuseline
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from serving import messages

TEXTS = [f"the {'cat ' * i}sat" for i in range(10)] + ["", "Zoë 🐝 was here", "a " * 200]


def picture(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8))


def saved(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, lambda texts: np.array(texts, object)])
def test_any_iterable_gives_rows_in_order(client, raw, kind):
    vectors = client.embed(kind(TEXTS))
    assert vectors.dtype == np.float32 and vectors.flags.writeable
    assert_array_equal(vectors, raw.embed(TEXTS))


def test_columns_of_pandas_and_arrow(client, raw):
    import pandas
    import pyarrow

    series = pandas.Series(TEXTS, index=range(100, 100 - len(TEXTS), -1))
    for column in (series, series.astype("category"), pyarrow.chunked_array([TEXTS[:4], TEXTS[4:]])):
        assert_array_equal(client.embed(column), raw.embed(TEXTS))
    for kind in (object, "string"):
        with pytest.raises(fuseline.InputError, match="input 1 is missing"):
            client.embed(pandas.Series(["a", None], dtype=kind))
    with pytest.raises(TypeError, match="one column"):
        client.embed(series.to_frame("text"))


def test_a_lone_input_gets_a_lone_result(client, raw):
    assert_array_equal(client.embed("blue door"), raw.embed(["blue door"])[0])
    assert client.embed("").shape == (64,)
    assert client.embed(picture(0), model="clip").shape == (24,)
    assert client.tokenize("a") == client.tokenize(["a"])[0]


def test_no_inputs_give_no_results(client):
    for options in ({}, {"model": "clip"}, {"dimensions": 9, "dtype": "binary"}, {"dtype": np.float16}):
        none, one = client.embed([], **options), client.embed(["a"], **options)
        assert (none.shape, none.dtype) == ((0, one.shape[1]), one.dtype)
    assert client.rerank("a", [], model="reranker") == client.tag(iter([]), model="tagger") == []


def test_pairs_and_token_ids(client, raw):
    inputs = [("a cat", "sat"), [2, 7, 3], "a"]
    assert_array_equal(client.embed(inputs), raw.embed(inputs))
    assert_array_equal(client.embed([["a cat", "sat"], np.array([2, 7, 3]), "a"]), raw.embed(inputs))


def test_options_reach_the_server(client, raw):
    ours = client.embed(TEXTS, dimensions=np.int64(8), normalize=True, prompt="the ", truncation="left")
    theirs = raw.embed(TEXTS, dimensions=8, normalize=True, prompt="the ", truncation="TRUNCATION_LEFT")
    assert_array_equal(ours, theirs)
    exact = raw.embed(TEXTS)
    assert_array_equal(client.embed(TEXTS, dtype="float16", prompt=None), exact.astype(np.float16))
    assert_array_equal(client.embed(TEXTS, dtype="binary"), np.packbits(exact > 0, axis=1))
    scaled = exact * 127 / np.abs(exact).max(1, keepdims=True)
    assert np.abs(client.embed(TEXTS, dtype="int8") - scaled).max() < 0.501


def test_images_as_paths_bytes_and_pixels(client, raw, tmp_path):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    files = [saved(picture(0), "JPEG", exif=sideways), saved(picture(1).convert("CMYK"), "JPEG")]
    files += [saved(picture(2).convert(mode)) for mode in ("RGBA", "P", "L")]
    paths = [tmp_path / str(i) for i in range(len(files))]
    for path, file in zip(paths, files):
        path.write_bytes(file)
    expected = raw.embed([*files, "a cat"], model="clip")
    for images in (files, map(memoryview, files), paths, [Image.open(io.BytesIO(file)) for file in files]):
        assert_array_equal(client.embed([*images, "a cat"], model="clip"), expected)


def test_sparse_and_token_vectors(client, raw):
    sparse = client.embed_sparse(TEXTS, model="splade")
    dense = raw.embed(TEXTS, model="splade", output="EMBED_OUTPUT_DENSE")
    assert_array_equal([vector.to_dense() for vector in sparse], dense)
    assert_array_equal(sparse[0].indices, np.flatnonzero(dense[0]))
    assert_array_equal(client.embed(TEXTS, model="splade"), dense)
    theirs = raw.call("Embed", TEXTS, output="EMBED_OUTPUT_TOKENS").embeddings
    for matrix, embedding in zip(client.embed_tokens(TEXTS), theirs, strict=True):
        assert_array_equal(matrix, np.array(embedding.values).reshape(-1, 64))


def test_rerank_orders_across_calls(client, raw):
    texts = TEXTS + TEXTS[:2]
    theirs = raw.call("Rerank", texts, query="a cat", model="reranker", raw_scores=True).ranks
    expected = [fuseline.Rank(rank.index, rank.score, rank.truncated) for rank in theirs]
    assert client.rerank("a cat", texts, model="reranker", raw_scores=True) == expected
    assert client.rerank("a cat", iter(texts), model="reranker", raw_scores=True, top_n=2) == expected[:2]


def test_classify_tag_and_tokenize(client, raw):
    theirs = raw.call("Classify", TEXTS, model="classifier", top_k=2).classifications
    for ours, one in zip(client.classify(TEXTS, model="classifier", top_k=2), theirs, strict=True):
        assert ours.scores == [fuseline.Label(s.label, s.index, s.score) for s in one.scores]
        assert (ours.label, ours.score) == (one.scores[0].label, one.scores[0].score)

    taggings = client.tag(TEXTS, model="tagger")
    theirs = raw.call("Tag", TEXTS, model="tagger").taggings
    assert [[e.label for e in t.entities] for t in taggings] == [
        [e.label for e in t.entities] for t in theirs
    ]
    spans = [(text[e.start : e.end], e.text) for text, t in zip(TEXTS, taggings) for e in t.entities]
    assert spans and all(cut == text for cut, text in spans)
    assert [t.truncated for t in taggings[-2:]] == [False, True]

    theirs = raw.call("Tokenize", TEXTS, add_special_tokens=False).tokenizations
    ours = client.tokenize(TEXTS, add_special_tokens=False)
    assert [one.ids for one in ours] == [[token.id for token in one.tokens] for one in theirs]


def test_models_have_every_field_of_the_api(client):
    models = {model.name: model for model in client.models()}
    assert (models["clip"].tasks, models["clip"].modalities) == (["embed"], ["text", "image"])
    assert (models["classifier"].labels, models["classifier"].scoring) == (["calm", "glad", "sad"], "softmax")
    assert models["splade"].sparse and models["bert"].scoring is None
    fields = {field.name for field in dataclasses.fields(fuseline.Model)}
    assert fields == set(messages().Model.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (None, "input 7 is missing"),
        (3.5, "input 7 is of type float"),
        ("a\ud800", "input 7 has the lone surrogate U\\+D800"),
        ([2**40], "input 7 has token id 1099511627776"),
        ([-1], "input 7 has token id -1"),
        (b"no image", "input 7: "),
    ],
)
def test_an_error_has_the_callers_index(client, bad, words):
    inputs = [*TEXTS[:7], bad, "a", b"also bad"]
    with pytest.raises(fuseline.InputError, match=words) as failure:
        client.embed(inputs, model="clip")
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.index, str(copy)) == (7, str(failure.value))


def test_keep_going_loses_only_the_bad_inputs(client, raw, tmp_path):
    inputs = [b"bad", "a", tmp_path / "absent.png", *[None] * 60, "b", b"bad", b"bad", "c"]
    results = list(client.embed_each(inputs, keep_going=True, model="clip"))
    failed = [result.index for result in results if isinstance(result, fuseline.InputError)]
    assert failed == [i for i, value in enumerate(inputs) if not isinstance(value, str)]
    assert "absent.png" in str(results[2])
    assert_array_equal([results[i] for i in (1, 63, 66)], raw.embed(["a", "b", "c"], model="clip"))


def test_bad_options(client):
    with pytest.raises(fuseline.Error, match="this server has bert") as failure:
        client.embed(TEXTS, model="absent")
    assert failure.value.code == "NOT_FOUND"
    with pytest.raises(TypeError, match="no option 'normalise'; there are .*normalize"):
        client.embed(TEXTS, normalise=True)
    for name, value in {"dimensions": -1, "truncation": True, "normalize": "no", "prompt": 3}.items():
        with pytest.raises(ValueError, match=f"^{name} is"):
            client.embed(TEXTS, **{name: value})


def test_threads_share_a_client(client, raw):
    with ThreadPoolExecutor(4) as pool:
        for i, vectors in enumerate(pool.map(client.embed, [TEXTS[i:] for i in range(8)])):
            assert_array_equal(vectors, raw.embed(TEXTS[i:]))


def test_the_async_client_gives_the_same(server, client):
    async def slowly():
        for text in TEXTS:
            await asyncio.sleep(0)
            yield text

    async def compare(other):
        first, second, third = await asyncio.gather(*map(other.embed, (TEXTS, slowly(), "a")))
        assert_array_equal([first, second], [client.embed(TEXTS)] * 2)
        assert_array_equal(third, client.embed("a"))
        assert_array_equal([vector async for vector in other.embed_each(TEXTS)], first)
        assert_array_equal(
            await other.embed(picture(0), model="clip"), client.embed(picture(0), model="clip")
        )
        assert_array_equal(await other.embed_tokens("a"), client.embed_tokens("a"))
        sparse = await other.embed_sparse("a", model="splade")
        assert_array_equal(sparse.to_dense(), client.embed("a", model="splade"))
        assert (await other.embed([])).shape == (0, 64)
        for method, model in {"classify": "classifier", "tag": "tagger", "tokenize": "bert"}.items():
            assert await getattr(other, method)(TEXTS, model=model) == getattr(client, method)(
                TEXTS, model=model
            )
        assert await other.rerank("a", slowly(), model="reranker") == client.rerank(
            "a", TEXTS, model="reranker"
        )
        assert await other.models() == client.models()
        with pytest.raises(fuseline.InputError, match="input 13 is an image"):
            await other.embed([*TEXTS, b"image"])

    other = fuseline.AsyncClient(f"http://{server.address}/", model="bert", batch_size=3)
    asyncio.run(compare(other))
    asyncio.run(compare(other))  # In another event loop.
    asyncio.run(other.close())
