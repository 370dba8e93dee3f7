"""The real server on a GPU, against transformers. Run it with -s to see the figures.

FUSELINE_TEST_DEVICE   the --device to test (default cuda); cpu runs the same tests in fp32, on smaller models
FUSELINE_TEST_MINILM   a folder with all-MiniLM-L6-v2, for a machine with no network
FUSELINE_TEST_WRAPPER  a command to start each server under, such as "compute-sanitizer --error-exitcode 9"
"""

import collections
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import random_checkpoints
import safetensors.torch
import task_checkpoints
import torch
import transformers
from devices import DEVICE, ON_GPU, needs_device
from random_checkpoints import DTYPES, TORCH_DEVICE
from sample_images import encoded, half_a_jpeg, odd_images, picture, pixel_values
from serving import (
    MINILM,
    Server,
    assert_same_bits_in_any_batch,
    check_two_executors,
    cosines,
    refusal,
    vectors_of,
    wait_until,
)

pytestmark = needs_device

SIZES = random_checkpoints.BASE if ON_GPU else random_checkpoints.TINY
MINILM_SOURCE = os.environ.get("FUSELINE_TEST_MINILM") or MINILM
NAN_TOKEN = 1999
LONG = "It was a long way to the lighthouse, and nobody had brought a map. " * 20


@pytest.fixture(scope="module", autouse=True)
def true_fp32():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture(scope="module")
def minilm(program):
    with Server(program, f"minilm={MINILM_SOURCE}", "--device", DEVICE) as server:
        yield server


@pytest.fixture(scope="module")
def minilm_reference():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM_SOURCE, device=TORCH_DEVICE).float().encode


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    bert = random_checkpoints.write_bert(folder / "bert", SIZES, nan_token=NAN_TOKEN)
    return folder, bert, random_checkpoints.write_vit(folder / "vit", SIZES)


@pytest.fixture(scope="module", params=DTYPES)
def served(request, program, checkpoints):
    """A server of both random models, and the precision that it is compared with."""
    folder, precision = checkpoints[0], request.param if ON_GPU else "fp32"
    with Server(
        program, folder / "bert", folder / "vit", "--device", DEVICE, "--precision", precision
    ) as server:
        yield server, request.param


def test_sts_sentences_from_64_clients(minilm, minilm_reference, sts_sentences):
    def send(index):
        mine, size = sts_sentences[index::64], (1, 1, 3, 16)[index % 4]
        with minilm.client() as client:
            return np.concatenate([client.embed(mine[i : i + size]) for i in range(0, len(mine), size)])

    ours = np.empty((len(sts_sentences), 384))
    with ThreadPoolExecutor(64) as pool:
        for index, vectors in enumerate(pool.map(send, range(64))):
            ours[index::64] = vectors
    least = cosines(ours, minilm_reference(sts_sentences)).min()
    print(f"\nMiniLM on {DEVICE}: least cosine {least:.7f} over {len(ours)} STS sentences from 64 clients")
    assert least >= 0.9999


def test_short_texts_between_long_ones(minilm, minilm_reference):
    texts = ["a", "7.1", ".", "", LONG]
    expected = np.tile(minilm_reference(texts), (20, 1))
    with minilm.client() as client:
        for count in (100, 3, 99, 1, 6):  # A small batch finds the last one's rows beyond its own.
            assert cosines(client.embed((texts * 20)[:count]), expected[:count]).min() >= 0.9999


def test_batch_mates_do_not_change_a_result(minilm):
    mates = [f"{i} {LONG[i * 9 :]}" for i in range(31)]
    with minilm.client() as client:
        among = [client.embed(["blue door", *mates])[0], client.embed([*mates, "blue door"])[-1]]
        least = cosines(among, np.tile(client.embed(["blue door"]), (2, 1))).min()
    print(f"\nMiniLM on {DEVICE}: cosine {least:.8f} between alone and among 31 long texts")
    assert least >= 0.99999


def test_minilm_gives_the_same_bits_in_any_batch(minilm):
    with minilm.client() as client:
        assert_same_bits_in_any_batch(
            client.embed, ["blue door", *(f"{i} {LONG[i * 40 :]}" for i in range(31))]
        )


def test_cancellation_leaves_other_results_intact(minilm):
    def send(seed):
        generator, codes, timeout = random.Random(seed), collections.Counter(), 0.005
        with minilm.client() as client:
            for _ in range(1250 if ON_GPU else 50):
                call = client.start("Embed", texts, timeout=timeout * generator.uniform(0.5, 1.5))
                codes[call.code().name] += 1
                timeout *= 0.7 if call.code().name == "OK" else 1.4  # Follows the median latency.
                if call.code().name == "OK":
                    assert cosines(vectors_of(call.result()), expected).min() >= 0.99999
        return codes

    texts = ["blue door", LONG[:100]]
    with minilm.client() as first, ThreadPoolExecutor(8) as pool:
        expected = first.embed(texts)
        codes = sum(pool.map(send, range(8)), collections.Counter())
    print(f"\nCalls with deadlines around the median latency: {dict(codes)}")
    assert {"OK", "DEADLINE_EXCEEDED"} <= set(codes) <= {"OK", "DEADLINE_EXCEEDED", "CANCELLED"}
    minilm.wait_until_idle()


def test_kernel_metrics_appear(minilm):
    with minilm.client() as client:
        wait_until(
            lambda: client.embed([LONG] * 8).size and minilm.samples("fuseline_kernel_flops_total"), "sampled"
        )
    print(f"\n{'kernel':28} {'launches':>9} {'mean µs':>9} {'TFLOP/s':>9} {'GB/s':>9}")
    for labels, seconds in minilm.samples("fuseline_kernel_duration_seconds_sum"):
        count, flops, traffic = (
            minilm.metric(f"fuseline_kernel_{name}", **labels)
            for name in ("duration_seconds_count", "flops_total", "bytes_total")
        )
        figures = (seconds / count * 1e6, flops / seconds / 1e12, traffic / seconds / 1e9)
        print(f"{labels['kernel']:28} {count:9.0f}", *(f"{figure:9.2f}" for figure in figures))
        assert traffic > 0
    assert minilm.metric("fuseline_kernel_flops_total") > 0
    assert minilm.metric("fuseline_device_memory_bytes") > 20e6  # At least the weights.
    assert minilm.samples("fuseline_device_info")[0][0]["device"].startswith(DEVICE.split(":")[0])


@pytest.mark.skipif(not ON_GPU, reason="faults_test.py has two executors without a GPU")
def test_two_executors_feed_one_gpu_from_one_queue(program, minilm_reference):
    texts = ["blue door", LONG, LONG[:300]]
    with Server(program, MINILM_SOURCE, "--device", "cuda:0,0") as server, server.client() as client:
        check_two_executors(server, client, "cuda:0", texts * 500)
        assert all(held > 20e6 for _, held in server.samples("fuseline_device_memory_bytes"))
        assert cosines(client.embed(texts), minilm_reference(texts)).min() >= 0.9999
        server.wait_until_idle()


def test_a_t5_that_overflows_fp16_is_finite_and_matches(program, tmp_path):
    from sentence_transformers import SentenceTransformer

    texts = ["summarize: " + "Invoice 4471-B, $9,310.55; ref <extra_id_0>. " * 20, "blue door"]
    task_checkpoints.write_encoder(tmp_path, transformers.AutoModelForTextEncoding, "t5", d_ff=128, d_kv=32)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    # As in trained T5s, the weights fit fp16, and the residual stream does not.
    for name, matrix in weights.items():
        matrix *= 1000 if ".0.layer.1.DenseReluDense." in name else 1
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    reference = SentenceTransformer(str(tmp_path), device="cpu")
    expected = reference.encode(texts)
    with Server(program, tmp_path, "--device", DEVICE) as server, server.client() as client:
        assert cosines(client.embed(texts), expected).min() >= 0.999
    assert not cosines(reference.half().encode(texts), expected).min() >= 0.999, "fp16 would have done"


def check_errors(what, ours, model, forward, precision):
    exact, theirs = random_checkpoints.exact_and_narrow(model, forward, precision)
    random_checkpoints.check_16_bit_errors(f"{what}, {precision}", ours, exact, theirs)


def test_bert_errs_no_more_than_twice_as_much_as_transformers(served, checkpoints):
    server, precision = served
    generator = np.random.default_rng(0)
    lengths = [1, 2, 3, 15, 16, 17, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 512]
    lengths += generator.integers(1, 513, 47 if ON_GPU else 3).tolist()
    # Each input has a few words of its own, or the means of long ones would all be alike.
    words = generator.integers(0, NAN_TOKEN, (len(lengths), 6))
    inputs = [
        {"ids": generator.choice(own, n).tolist(), "type_ids": generator.integers(0, 2, n).tolist()}
        for own, n in zip(words, lengths)
    ]

    def forward(model):
        def embed(tokens):
            ids, type_ids = (torch.tensor([tokens[key]], device=TORCH_DEVICE) for key in ("ids", "type_ids"))
            return model(input_ids=ids, token_type_ids=type_ids).last_hidden_state[0].float().mean(0)

        return torch.stack([embed(tokens) for tokens in inputs])

    with server.client() as client:
        together = client.embed([{"tokens": tokens} for tokens in inputs])
        alone = np.concatenate([client.embed([{"tokens": tokens}]) for tokens in inputs])
    check_errors("BERT, in one call", together, checkpoints[1], forward, precision)
    check_errors("BERT, one at a time", alone, checkpoints[1], forward, precision)


def check_vit(what, served, checkpoints, files):
    server, precision = served
    pixels = torch.from_numpy(pixel_values(files)).to(TORCH_DEVICE)

    def forward(model):
        return torch.cat([model(part.to(model.dtype)).logits for part in pixels.split(16)])

    with server.client() as client:
        check_errors(f"ViT, {what}", client.logits(files), checkpoints[2], forward, precision)
        alone = np.concatenate([client.logits([file]) for file in files])
        check_errors(f"ViT, {what}, one at a time", alone, checkpoints[2], forward, precision)


def test_vit_from_equal_pixels(served, checkpoints):
    check_vit("equal pixels", served, checkpoints, [encoded(picture(224, 224, i), "PNG") for i in range(32)])


def test_vit_from_odd_images(served, checkpoints):
    check_vit("odd images", served, checkpoints, list(odd_images().values()))


def test_vit_from_photos(served, checkpoints, data_dir):
    check_vit(
        "photos", served, checkpoints, [p.read_bytes() for p in sorted((data_dir / "photos").glob("*.jpg"))]
    )


def test_bert_gives_the_same_bits_in_any_batch(served):
    generator = np.random.default_rng(1)
    lengths = [1, 2, 15, 16, 17, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 512]
    lengths += generator.integers(1, 513, 80 if ON_GPU else 4).tolist()  # More than fill a batch.
    with served[0].client() as client:
        assert_same_bits_in_any_batch(
            client.embed, [generator.integers(0, NAN_TOKEN, n).tolist() for n in lengths]
        )


def test_vit_gives_the_same_bits_in_any_batch(served):
    # Enough bytes that several threads stage them, with sizes that repeat and one that the host must resize.
    sizes = [(360, 270), (224, 224), (640, 480), (3, 400)]
    files = [encoded(picture(*sizes[i % 4], i), "JPEG") for i in range(100 if ON_GPU else 8)]
    with served[0].client() as client:
        assert_same_bits_in_any_batch(client.logits, files)


def test_a_broken_image_fails_alone(served):
    good = encoded(picture(300, 260), "JPEG")
    with served[0].client() as client:
        calls = [client.start("Classify", [good, file]) for file in (good, half_a_jpeg(), good)]
        assert [call.code().name for call in calls] == ["OK", "INVALID_ARGUMENT", "OK"]


def test_nan_fails_its_own_call_and_reaches_no_batch_mate(served):
    good, bad = [[50, 60, 70] * n for n in (1, 7, 30)], [[50, NAN_TOKEN, 70] * n for n in (1, 7, 30)]
    with served[0].client() as client:
        expected = client.embed(good)
        # The first call keeps the device busy, so that the others share batches.
        busy = client.start("Embed", [[50] * 512] * (2000 if ON_GPU else 100))
        calls = [client.start("Embed", bad if i % 2 else good) for i in range(200)]
        for fine, poisoned in zip(calls[::2], calls[1::2]):
            assert "finite" in refusal(poisoned.result)[1]
            assert cosines(vectors_of(fine.result()), expected).min() >= 0.999
        assert np.isfinite(vectors_of(busy.result())).all()
        assert cosines(client.embed(good), expected).min() >= 0.999
