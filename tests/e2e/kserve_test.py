"""KServe v2 and Triton's additions, through NVIDIA's own clients."""

import csv
import json
import os
import queue
import shlex
import shutil
import subprocess
import time

import numpy as np
import pytest
import torch
import transformers
import tritonclient.grpc as triton
from sample_images import encoded, half_a_jpeg, picture, pixel_values
from serving import CHANNEL_OPTIONS, PATIENCE, Server, refusal
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TEXTS = ["The ferry leaves at dawn.", "", "Zoë's CAFÉ—isn't in 東京?!", "cat " * 300]
IMAGES = [encoded(picture(50 + 20 * seed, 60, seed), "PNG") for seed in range(3)]
PIXELS = np.zeros((2, 3, 224, 224), np.float32)


@pytest.fixture(scope="module")
def server(program, tiny_bert, tiny_vit, tiny_heads):
    with Server(program, tiny_bert, tiny_vit[0], *tiny_heads) as running:
        yield running


@pytest.fixture
def native(server):
    with server.client(model="tiny-bert") as connected:
        yield connected


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address, channel_args=CHANNEL_OPTIONS) as connected:
        yield connected
        assert infer(connected, "tiny-bert", text=["blue door"]).shape == (1, 128)
    server.wait_until_idle()


def tensors(**arrays):
    """A list of str or bytes makes a BYTES tensor."""
    inputs = []
    for name, values in arrays.items():
        array = np.asarray(values)
        array = np.array(values, object) if array.dtype.kind in "SU" else array
        inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
    return inputs


def infer(client, model, parameters=None, **arrays):
    result = client.infer(model, tensors(**arrays), parameters=parameters, client_timeout=PATIENCE)
    return result.as_numpy(result.get_response().outputs[0].name)


def failure(action):
    with pytest.raises(InferenceServerException) as raised:
        action()
    return raised.value.status().removeprefix("StatusCode."), raised.value.message()


def call_with(native, **fields):
    """For the requests that tritonclient cannot make."""
    request = service_pb2.ModelInferRequest(**{"model_name": "tiny-bert"} | fields)
    response = service_pb2_grpc.GRPCInferenceServiceStub(native.channel).ModelInfer(request, PATIENCE)
    return np.frombuffer(response.raw_output_contents[0], np.float32).reshape(response.outputs[0].shape)


def typed(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


def test_the_server_and_its_models_describe_themselves(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("clip") and client.is_model_ready("clip", "1")
    assert not client.is_model_ready("clip", "2") and not client.is_model_ready("absent")
    assert "statistics" in client.get_server_metadata().extensions
    index = client.get_model_repository_index().models
    assert [model.name for model in index] == [
        "tiny-bert",
        "tiny-vit",
        "reranker",
        "classifier",
        "tagger",
        "clip",
    ]
    assert {(model.version, model.state) for model in index} == {("1", "READY")}

    vit = client.get_model_metadata("tiny-vit")
    assert [(t.name, t.datatype, t.shape) for t in [*vit.inputs, *vit.outputs]] == [
        ("image", "BYTES", [-1, 1]),
        ("pixel_values", "FP32", [-1, 3, 224, 224]),
        ("logits", "FP32", [-1, 50]),
    ]
    for model in index:
        metadata, config = client.get_model_metadata(model.name), client.get_model_config(model.name).config
        assert config.max_batch_size == 16384 and config.HasField("dynamic_batching")
        for tensor, configured in zip(
            [*metadata.inputs, *metadata.outputs], [*config.input, *config.output], strict=True
        ):
            assert (tensor.name, tensor.shape) == (configured.name, [-1, *configured.dims])
            kind = triton.model_config_pb2.DataType.Name(configured.data_type)
            assert kind == f"TYPE_{tensor.datatype}".replace("BYTES", "STRING")
        assert {tensor.optional for tensor in config.input} == {model.name != "tagger"}


@pytest.mark.parametrize(
    "parameters, native_fields",
    [
        ({}, {}),
        ({"normalize": True}, {"normalize": True}),
        ({"normalize": False, "content_type": "str"}, {"normalize": False}),
        ({"dimensions": 9, "prompt": "query: "}, {"dimensions": 9, "prompt": "query: "}),
        ({"truncation_direction": "left"}, {"truncation": "TRUNCATION_LEFT"}),
    ],
)
def test_texts_embed_as_they_do_natively(client, native, parameters, native_fields):
    theirs = native.embed(TEXTS, **native_fields)
    np.testing.assert_array_equal(infer(client, "tiny-bert", parameters, text=TEXTS), theirs)
    np.testing.assert_array_equal(infer(client, "tiny-bert", parameters, text=[[t] for t in TEXTS]), theirs)


@pytest.mark.parametrize("model", ["reranker", "classifier"])
@pytest.mark.parametrize("padding, kind", [("right", np.int64), ("left", np.int32)])
def test_pairs_and_padded_ids_give_the_logits_of_transformers(client, tiny_heads, model, padding, kind):
    folder = tiny_heads[0].parent / model
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    firsts, seconds = ["when do bees swarm", "dog", "a"], ["In May.", TEXTS[0], "river"]
    with torch.no_grad():
        reference = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        theirs = reference(**tokenizer(firsts, seconds, padding=True, return_tensors="pt")).logits
    ids = tokenizer(firsts, seconds, padding=True, padding_side=padding, return_tensors="np")
    assert not ids["attention_mask"].all() and ids["token_type_ids"].any()
    np.testing.assert_allclose(
        infer(client, model, **{k: v.astype(kind) for k, v in ids.items()}), theirs, atol=1e-4
    )
    np.testing.assert_allclose(infer(client, model, text=firsts, text_pair=seconds), theirs, atol=1e-4)
    scores = infer(client, model, {"raw_scores": False}, text=firsts, text_pair=seconds)
    np.testing.assert_allclose(
        scores, theirs.sigmoid() if model == "reranker" else theirs.softmax(1), atol=1e-4
    )


def test_files_and_pixel_values_give_the_logits_of_transformers(client, tiny_vit):
    noise = np.random.default_rng(0).normal(size=(1, 3, 224, 224))  # No file could make these.
    pixels = np.concatenate([pixel_values(IMAGES), noise], dtype=np.float32)
    with torch.no_grad():
        theirs = tiny_vit[1](torch.from_numpy(pixels)).logits
    np.testing.assert_allclose(infer(client, "tiny-vit", pixel_values=pixels), theirs, atol=1e-4)
    np.testing.assert_allclose(infer(client, "tiny-vit", image=IMAGES), theirs[:3], atol=1e-4)


def test_clip_takes_each_form_and_more_pixels_than_a_batch_holds(client, native, tiny_heads):
    np.testing.assert_array_equal(infer(client, "clip", text=TEXTS), native.embed(TEXTS, model="clip"))
    images = [picture(50 + 20 * seed, 60, seed) for seed in range(3)]
    pixels = transformers.CLIPImageProcessorPil.from_pretrained(tiny_heads[3])(images, return_tensors="np")
    ours = infer(client, "clip", pixel_values=np.tile(pixels.pixel_values, (100, 1, 1, 1)))
    np.testing.assert_allclose(ours, np.tile(native.embed(IMAGES, model="clip"), (100, 1)), atol=1e-4)


def test_a_tagger_pads_its_logits_with_zeros(client, native):
    ours = infer(client, "tagger", text=TEXTS[:3])
    for rows, theirs in zip(ours, native.call("Tag", TEXTS[:3], model="tagger", token_logits=True).taggings):
        assert list(rows[: theirs.token_count].flat) == theirs.token_logits
        assert not rows[theirs.token_count :].any()


def test_typed_contents_equal_raw_ones(client, native):
    texts = typed("text", "BYTES", [4], bytes_contents=[text.encode() for text in TEXTS])
    np.testing.assert_array_equal(call_with(native, inputs=[texts]), native.embed(TEXTS))
    for datatype, field in [("INT64", "int64_contents"), ("INT32", "int_contents")]:
        ids = typed("input_ids", datatype, [2, 3], **{field: [2, 50, 3, 2, 51, 3]})
        np.testing.assert_array_equal(call_with(native, inputs=[ids]), native.embed([[2, 50, 3], [2, 51, 3]]))
    pixels = pixel_values(IMAGES[:1])
    floats = typed("pixel_values", "FP32", pixels.shape, fp32_contents=pixels.flatten().tolist())
    ours = call_with(native, model_name="tiny-vit", inputs=[floats])
    np.testing.assert_array_equal(ours, infer(client, "tiny-vit", pixel_values=pixels))


@pytest.mark.parametrize(
    "model, arrays, words",
    [
        ("tiny-bert", {}, "no inputs"),
        ("tiny-bert", {"text": np.empty(0, object)}, "no inputs"),
        ("tiny-bert", {"TEXT": ["a"]}, 'no input called "TEXT"; it takes text'),
        ("tiny-bert", {"text": [b"a", b"go \xff\xfe"]}, "input 1"),
        ("tiny-bert", {"text": [["a", "b"]]}, "shape [1, 2], but must have [N] or [N, 1]"),
        ("tiny-bert", {"text": [1.5]}, '"FP64", but must have BYTES'),
        ("tiny-bert", {"text": ["a", "b"], "text_pair": ["c"]}, "an element for each text"),
        ("tiny-bert", {"text": ["a"], "input_ids": [[2]]}, "input_ids does not go with"),
        ("tiny-bert", {"attention_mask": [[1]]}, "attention_mask does not go with"),
        ("tiny-bert", {"input_ids": [2, 3]}, "[N, L]"),
        ("tiny-bert", {"input_ids": [[2, 2000, 3]]}, "2000 at position 1"),
        ("tiny-bert", {"input_ids": [[-1]]}, "-1 at position 0"),
        ("tiny-bert", {"input_ids": [[2, 3], [2, 2**32 + 3]]}, "input 1 has 4294967299 at position 1"),
        ("tiny-bert", {"input_ids": np.empty((1, 0), np.int64)}, "no tokens"),
        ("tiny-bert", {"input_ids": np.empty((10**9, 0), np.int64)}, "--max-queued-inputs"),
        ("tiny-bert", {"input_ids": [[2, 3]], "attention_mask": [[0, 0]]}, "no tokens"),
        ("tiny-bert", {"input_ids": [[2, 5, 3]], "attention_mask": [[1, 0, 1]]}, "one run of 1s"),
        ("tiny-bert", {"input_ids": [[2, 3]], "attention_mask": [[2, 1]]}, "2 at position 0"),
        ("tiny-bert", {"input_ids": [[2, 3]], "attention_mask": [[1]]}, "that of input_ids"),
        ("tiny-bert", {"input_ids": [[2, 3]], "token_type_ids": [[0, 2]]}, "type id 2"),
        ("tiny-bert", {"text": ["a " * 600], "parameters": {"truncate": False}}, "allow truncation"),
        ("tiny-bert", {"text": ["a"], "parameters": {"normalize": "yes"}}, "normalize must be a bool_param"),
        ("tiny-bert", {"text": ["a"], "parameters": {"dimensions": 2**40}}, "from 1 to 128"),
        ("tiny-bert", {"text": ["a"], "parameters": {"truncation_direction": "up"}}, '"left" or "right"'),
        ("tiny-vit", {"text": ["a"]}, "it takes image or pixel_values"),
        ("tiny-vit", {"image": [IMAGES[0], half_a_jpeg()]}, "input 1"),
        ("tiny-vit", {"pixel_values": PIXELS.transpose(0, 2, 3, 1)}, "[N, 3, H, W]"),
        ("tiny-vit", {"pixel_values": PIXELS[:, :, :100]}, "[3, 100, 224], but tiny-vit takes [3, 224, 224]"),
        ("tiny-vit", {"pixel_values": PIXELS + np.nan}, "pixel value nan"),
        ("tiny-vit", {"pixel_values": PIXELS - 1e30}, "pixel value -1e+30"),
    ],
)
def test_bad_tensors_are_refused_with_the_cause(client, model, arrays, words):
    code, message = failure(lambda: infer(client, model, **arrays))
    assert code == "INVALID_ARGUMENT" and words in message


@pytest.mark.parametrize(
    "inputs, raw, words",
    [
        ([typed("text", "BYTES", [1])], [b"blue door"], "length before it"),
        ([typed("text", "BYTES", [1])], [b"\1\0"], "length before it"),
        ([typed("text", "BYTES", [1])], [bytes(8)], "2 elements in raw_input_contents"),
        ([typed("text", "BYTES", [1])], [bytes(4)] * 2, "one for each"),
        ([typed("text", "BYTES", [1], bytes_contents=[b"a"])], [bytes(4)], "send one of them"),
        ([typed("text", "BYTES", [1], bytes_contents=[b"a"])] * 2, [], "two tensors called text"),
        ([typed("text", "BYTES", [1], bytes_contents=[b""] * 200_000)], [], "--max-queued-inputs"),
        ([typed("text", "BYTES", [-1])], [], "shape [-1]"),
        ([typed("input_ids", "INT64", [2**32, 2**32])], [b""], "shape [4294967296"),
        ([typed("input_ids", "INT64", [1, 2])], [bytes(8)], "8 bytes in raw_input_contents"),
        ([typed("input_ids", "INT64", [1, 2], int_contents=[2, 3])], [], "0 elements in int64_contents"),
    ],
)
def test_contents_must_fit_their_shape(client, native, inputs, raw, words):
    code, message = refusal(lambda: call_with(native, inputs=inputs, raw_input_contents=raw))
    assert code == "INVALID_ARGUMENT" and words in message


def test_names_versions_outputs_and_timeouts(client):
    def send(model="tiny-bert", **options):
        return client.infer(model, tensors(text=["a"]), client_timeout=PATIENCE, **options)

    wanted = [triton.InferRequestedOutput("embedding")]
    response = send(
        model_version="1", request_id="é-7", outputs=wanted, priority=2, timeout=10**9
    ).get_response()
    assert (response.model_name, response.model_version, response.id) == ("tiny-bert", "1", "é-7")
    assert failure(lambda: send("absent"))[0] == failure(lambda: send(model_version="2"))[0] == "NOT_FOUND"
    assert failure(lambda: client.get_model_config("absent"))[0] == "NOT_FOUND"
    assert "it gives embedding" in failure(lambda: send(outputs=[triton.InferRequestedOutput("logits")]))[1]
    assert (
        failure(lambda: send("classifier", outputs=[triton.InferRequestedOutput("logits", 2)]))[0]
        == "UNIMPLEMENTED"
    )
    assert failure(lambda: client.load_model("clip"))[0] == "UNIMPLEMENTED"
    assert failure(lambda: send(timeout=1))[0] == "DEADLINE_EXCEEDED"
    code, message = failure(lambda: infer(client, "tiny-bert", input_ids=[[2, 1999, 3]]))
    assert code == "INTERNAL" and "not finite" in message


def test_a_stream_keeps_its_order_and_outlives_a_bad_request(client, native):
    results = queue.Queue()
    client.start_stream(lambda result, error: results.put(error or result))
    client.async_stream_infer("tiny-vit", tensors(image=IMAGES * 4), request_id="slow")
    client.async_stream_infer("tiny-bert", tensors(input_ids=[[-1]]), request_id="bad")
    client.async_stream_infer("tiny-bert", tensors(text=TEXTS), request_id="quick")
    slow, bad, quick = (results.get(timeout=PATIENCE) for _ in range(3))
    client.stop_stream()
    assert results.empty()
    assert slow.get_response().id == "slow" and slow.as_numpy("logits").shape == (12, 50)
    assert "token id -1" in bad.message()
    assert quick.get_response().parameters["triton_final_response"].bool_param
    np.testing.assert_array_equal(quick.as_numpy("embedding"), native.embed(TEXTS))


def test_statistics_agree_with_the_metrics(server, client, native):
    def statistics():
        (found,) = client.get_inference_statistics("classifier").model_stats
        return found

    before = statistics()
    infer(client, "classifier", text=TEXTS)
    native.call("Classify", TEXTS[:2], model="classifier")
    native.call("Tokenize", TEXTS, model="classifier")
    failure(lambda: infer(client, "classifier", TEXT=TEXTS))
    after = statistics()
    calls = after.inference_stats
    assert after.inference_count - before.inference_count == 6
    assert calls.success.count - before.inference_stats.success.count == 2
    assert calls.fail.count - before.inference_stats.fail.count == 1
    assert after.execution_count == server.metric("fuseline_batch_inputs_count", model="classifier")
    assert abs(after.last_inference / 1000 - time.time()) < PATIENCE
    stages = {"success": "call", "queue": "queue", "compute_input": "preprocess", "compute_infer": "compute"}
    for field, stage in stages.items():
        seconds = server.metric(
            f"fuseline_{stage}_duration_seconds_sum", model="classifier", method="classify"
        )
        assert getattr(calls, field).ns == pytest.approx(seconds * 1e9) and seconds > 0
        assert getattr(calls, field).count == calls.success.count
    assert len(client.get_inference_statistics().model_stats) == 6


@pytest.mark.parametrize("mode", ["--sync", "--streaming"])
def test_perf_analyzer_completes(server, tmp_path, mode):
    command = os.environ.get("FUSELINE_TEST_PERF_ANALYZER") or shutil.which("perf_analyzer")
    if not command:
        pytest.skip("perf_analyzer, which needs glibc 2.38, is not on PATH (see docs/kserve.md)")
    data, report = tmp_path / "texts.json", tmp_path / "report.csv"
    data.write_text(json.dumps({"data": [{"text": [text]} for text in TEXTS[:3]]}))
    options = f"-i grpc -u {server.address} -m tiny-bert -b 2 --concurrency-range 4 -p 300 -s 100 {mode}"
    run = [*shlex.split(command), *options.split(), "--input-data", data, "-f", report]
    subprocess.run(run, check=True, timeout=PATIENCE)
    (row,) = csv.DictReader(report.read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0 and float(row["Server Compute Infer"]) > 0
