"""int8 and FP8 on a GPU, against the same server in fp32 on the CPU. Run it with -s to see the figures.

It takes the variables of gpu_test.py.
"""

import os

import numpy as np
import pytest
from devices import DEVICE, needs_device
from precision_checks import (
    EVERY_LAYER,
    FAMILIES,
    IMITATING_FP8,
    check_family,
    errors_of,
    read_sts,
    spearman,
    write_families,
)
from serving import MINILM, Server, assert_same_bits_in_any_batch, cosines

pytestmark = needs_device

MINILM_SOURCE = f"minilm={os.environ.get('FUSELINE_TEST_MINILM') or MINILM}"


@pytest.fixture(scope="module", params=["int8", "fp8"])
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return write_families(tmp_path_factory.mktemp("families"))


@pytest.fixture(scope="module")
def exact(program, folders):
    with Server(program, MINILM_SOURCE, *folders) as server:
        yield server


@pytest.fixture(scope="module")
def in_16_bits(program, folders):
    with serve(program, "auto", *folders) as server:
        yield server


@pytest.fixture(scope="module")
def sts(exact, data_dir):
    """Its sentences, their similarities, and their vectors in fp32."""
    sentences, similarities = read_sts(data_dir)
    with exact.client(model="minilm") as client:
        return sentences, similarities, client.embed(sentences)


@pytest.fixture(scope="module")
def cache(precision, tmp_path_factory):
    return tmp_path_factory.mktemp(precision)


def serve(program, precision, *arguments, device=DEVICE):
    return Server(program, *arguments, "--device", device, "--precision", precision, env=IMITATING_FP8)


@pytest.fixture(scope="module")
def minilm(program, precision, cache):
    with serve(program, precision, MINILM_SOURCE, "--plan-cache", cache) as server, server.client() as client:
        print("", *(line for line in server.lines if " minilm" in line), sep="\n")
        yield client


@pytest.fixture(scope="module")
def families(program, precision, folders):
    with serve(program, precision, *folders, *EVERY_LAYER) as server:
        yield server


def test_minilm_keeps_its_accuracy_on_sts(minilm, precision, sts):
    sentences, similarities, expected = sts
    ours, share = minilm.embed(sentences), minilm.models()["minilm"].plan.parts[0].work_share
    before, after, close = (
        spearman(expected, similarities),
        spearman(ours, similarities),
        cosines(ours, expected),
    )
    print(
        f"\nMiniLM in {precision} on {DEVICE}: {share:.1%} of the work;"
        f" Spearman {after:.2f}, not {before:.2f}; mean cosine {close.mean():.5f}, least {close.min():.5f}"
    )
    assert share >= 0.75 and after >= before - 0.3 and close.mean() >= 0.995


def test_a_restart_from_the_cache_gives_the_same_bits(program, precision, minilm, cache):
    texts = ["blue door", "", *(f"{i} It was a long way to the lighthouse. " * i for i in range(1, 30))]
    with serve(program, precision, MINILM_SOURCE, "--plan-cache", cache) as again, again.client() as client:
        assert "using the cached plan" in again.log
        assert client.embed(texts).tobytes() == minilm.embed(texts).tobytes()
        assert_same_bits_in_any_batch(client.embed, texts)


def test_the_cpu_agrees_under_the_same_plan(program, precision, minilm, cache, sts):
    """The weights' bytes are the same on both, but 16 bits tip many of the inputs' roundings the other way.

    So the two errors must be of one size, and have much in common. Those of two unrelated schemes have not.
    """
    sentences, expected = sts[0][::5], sts[2][::5]
    [plan] = cache.iterdir()
    with (
        serve(program, precision, MINILM_SOURCE, "--plan", plan, device="cpu") as cpu,
        cpu.client() as client,
    ):
        assert client.models()["minilm"].plan.id == minilm.models()["minilm"].plan.id
        theirs, ours = client.embed(sentences), minilm.embed(sentences)
    ratio = np.linalg.norm(ours - expected) / np.linalg.norm(theirs - expected)
    shared = cosines((ours - expected).ravel(), (theirs - expected).ravel())
    print(
        f"\n{precision} on {DEVICE} and on the CPU: mean cosine {cosines(ours, theirs).mean():.5f};"
        f" it errs {ratio:.3f} times as much, and their errors correlate by {shared:.2f}"
    )
    assert 0.9 < ratio < 1.1 and shared > 0.4


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_matches(families, in_16_bits, exact, name, precision):
    check_family(families, exact, name, precision, max(errors_of(in_16_bits, exact, name)))
