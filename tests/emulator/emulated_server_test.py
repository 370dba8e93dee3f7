"""The whole program on an emulated AMD GPU, at both wave sizes."""

import copy
import re

import numpy as np
import pytest
import random_checkpoints
import task_checkpoints
import torch
from sample_images import encoded, picture, pixel_values
from serving import TEST_SETTINGS, Server, assert_same_bits_in_any_batch, check_two_executors, run_to_end

SMALL = ("--device=hip", "--max-batch-tokens=512")
WRONG_LAYOUT = {"FUSELINE_EMULATED_FAULT": "layout"}


@pytest.fixture(scope="module", params=[32, 64])
def program(request, bin_dir):
    return bin_dir / f"wave{request.param}_server"


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    return folder, random_checkpoints.write_bert(folder, random_checkpoints.TINY)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return folder, random_checkpoints.write_vit(
        folder, random_checkpoints.TINY | {"patch_size": 32}, labels=50
    )


@pytest.fixture(scope="module")
def served(program, bert, vit):
    """The table has both types at both sizes. Here each takes one, as the check at start-up is slow."""
    precision, dtype = ("fp16", torch.float16) if "64" in program.name else ("bf16", torch.bfloat16)
    with Server(program, bert[0], vit[0], *SMALL, "--precision", precision) as server:
        assert server.log.count("its kernels match the reference on hip:0 (gfx") == 2
        with server.client() as client:
            yield client, dtype


def run(*command, status=0, env=None):
    return run_to_end(*command, status=status, env=TEST_SETTINGS | (env or {}))


def check_errors(ours, model, forward, dtype):
    with torch.inference_mode():
        exact, theirs = (forward(copy.deepcopy(model).to(t)).float().numpy() for t in (torch.float32, dtype))
    random_checkpoints.check_16_bit_errors(type(model).__name__, ours, exact, theirs)


def test_bert_matches_transformers_in_any_batch(served, bert):
    client, dtype = served
    generator = np.random.default_rng(0)
    inputs = [generator.choice(generator.integers(0, 2000, 6), n).tolist() for n in (1, 2, 17, 64, 129, 300)]

    def forward(model):
        return torch.stack(
            [model(torch.tensor([ids])).last_hidden_state[0].float().mean(0) for ids in inputs]
        )

    check_errors(client.embed(inputs), bert[1], forward, dtype)
    assert_same_bits_in_any_batch(client.embed, inputs)


def test_vit_matches_transformers(served, vit):
    client, dtype = served
    files = [
        encoded(picture(*size, i), "PNG") for i, size in enumerate([(224, 224), (360, 270), (90, 301)] * 2)
    ]
    pixels = torch.as_tensor(pixel_values(files))
    check_errors(client.logits(files), vit[1], lambda model: model(pixels.to(model.dtype)).logits, dtype)


def test_t5_generates_what_transformers_does_alone_and_in_a_crowd(program, tmp_path):
    model, tokenizer = task_checkpoints.write_generator(tmp_path)
    texts = ["blue door", "a much longer text about the way to the lighthouse", "7"]
    flags = ("--precision=fp16", "--kv-cache-slots=2", "--max-new-tokens=6", "--max-input-tokens=64")
    with Server(program, tmp_path, *SMALL, *flags) as server, server.client() as client:
        assert "the kernels of its steps match the reference on hip:0" in server.log
        crowd = [output.text for output in client.call("Generate", texts).outputs]
        assert crowd == [client.call("Generate", [text]).outputs[0].text for text in texts]
    ids = [model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=6)[0] for text in texts]
    assert crowd == tokenizer.batch_decode(ids, skip_special_tokens=True) and len(set(crowd)) > 1


def test_two_executors_share_a_queue(bin_dir, bert):
    flags = ("--device=hip:0,0", "--max-batch-tokens=64", "--max-input-tokens=64")
    with Server(bin_dir / "wave32_server", bert[0], *flags) as server, server.client() as client:
        check_two_executors(server, client, "hip:0", ["blue door", "the way to the lighthouse", "7"] * 8)


def test_a_gpu_with_another_layout_is_not_served_on(program, bert):
    said = run(program, "serve", bert[0], *SMALL, status=1, env=WRONG_LAYOUT)
    assert "this model's kernels failed their check on hip:0" in said and "bad elements" in said


def test_check_tells_right_from_wrong(program):
    check = ("check", "--device=hip", "--only=^small_(vit|attention_64_one_query|bytes_int8_all_bert)$")
    assert "2 passed, 0 failed, 1 skipped" in run(program, *check)
    assert "0 passed, 2 failed" in run(program, *check, status=1, env=WRONG_LAYOUT)


def test_8_bits_are_refused_at_load(program, bert):
    said = run(program, "serve", bert[0], *SMALL, "--precision=int8", status=1)
    assert re.search(r"hip:0.*int8|int8.*hip:0", said), said


def test_tune_replaces_the_defaults(bin_dir, bert, tmp_path):
    program, file = bin_dir / "wave32_server", tmp_path / "tuning.txt"
    run(program, "tune", bert[0], "--device=hip", "--max-batch-tokens=32", "--tuning", file)
    assert re.search(
        r"^\[gfx\w+ family=gfx\w+ multiprocessors=2 .*\ngemm .* 1-\d+  \d+x\d+$", file.read_text(), re.M
    )
    file.write_text(re.sub(r"\d+x\d+\n", "7x7\n", file.read_text()))
    with Server(program, bert[0], *SMALL, "--tuning", file) as server:
        assert "has no candidate 7x7" in server.log
