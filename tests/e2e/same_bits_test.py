"""An input gives the same bits alone or in any batch, on a CPU. gpu_test.py asks the same of a GPU."""

import pytest
from sample_images import encoded, picture
from serving import MINILM, Server, assert_same_bits_in_any_batch

# Between them they put every input on either side of each tile's edge.
TEXTS = ["blue door", *("tide " * words for words in (0, 1, 3, 4, 5, 9, 21, 45, 46, 47, 100, 191, 254))]


def test_texts_by_default(client):
    assert_same_bits_in_any_batch(client.embed, TEXTS)


def test_images_by_default(client):
    assert_same_bits_in_any_batch(
        client.logits, [encoded(picture(200 + i, 150, i), "JPEG") for i in range(5)]
    )


# oneDNN has other code for each instruction set, and ignores a name that this machine lacks.
@pytest.mark.parametrize("instructions", ["SSE41", "AVX", "AVX2"])
def test_texts_on_older_processors(program, instructions):
    with (
        Server(program, MINILM, "--deterministic", env={"ONEDNN_MAX_CPU_ISA": instructions}) as server,
        server.client() as client,
    ):
        assert_same_bits_in_any_batch(client.embed, TEXTS[:-2])


def test_it_can_be_turned_off(program, client):
    with Server(program, MINILM, "--deterministic=false") as server, server.client() as other:
        assert other.embed(TEXTS) == pytest.approx(client.embed(TEXTS), abs=1e-5)
