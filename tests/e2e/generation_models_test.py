"""t5-small and flan-t5-small through the server, against the greedy `generate` of transformers in fp32."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import Server, messages

MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
MOST = 40
TEXTS = [
    "translate English to German: The ferry leaves at dawn, weather permitting.",
    "translate English to French: Zoë's café isn't open until 7:30, and the bread is already sold out.",
    "translate English to Romanian: Bees swarm in late spring.",
    "summarize: "
    + "The lighthouse keeper rowed out each morning to trim the lamp, whatever the weather. " * 6,
    "summarize: " + "Invoice 4471-B, $9,310.55; ref <extra_id_0>. " * 20,
    "summarize: " + "It was a long way to the harbour, and nobody had brought a map. " * 40,  # It is cut.
    "Answer the question: what colour is a ripe banana?",
    "The <extra_id_0> walks in <extra_id_1> park",
    "東京 😀",
    "",
]


@pytest.fixture(scope="module", params=MODELS)
def served(request, program, remember):
    """The server, and for each text the ids and the text that transformers gives."""

    def theirs():
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(request.param, revision=commit)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(request.param, revision=commit).float()
        inputs = [tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS]
        made = [model.generate(**one, max_new_tokens=MOST)[0, 1:].tolist() for one in inputs]
        return np.array(json.dumps([(ids, tokenizer.decode(ids, skip_special_tokens=True)) for ids in made]))

    with Server(program, request.param, "--kv-cache-slots", 6) as server, server.client() as client:
        (commit,) = (model.commit for model in client.models().values())
        yield server, json.loads(remember((request.param, commit, TEXTS, MOST), theirs).item())


def joined(pieces):
    return [[token for piece in pieces for token in piece.token_ids], "".join(piece.text for piece in pieces)]


def test_each_text_alone_gets_the_same_tokens(served):
    server, expected = served
    with server.client(max_new_tokens=MOST) as client:
        outputs = [client.call("Generate", [text]).outputs[0] for text in TEXTS]
    assert [joined([output]) for output in outputs] == expected
    reasons = messages().Generation.DESCRIPTOR.fields_by_name["finish_reason"].enum_type.values_by_number
    assert [reasons[output.finish_reason].name for output in outputs] == [
        "FINISH_REASON_STOP" if ids[-1] == 1 else "FINISH_REASON_LENGTH" for ids, _ in expected
    ]
    assert [output.new_token_count for output in outputs] == [len(ids) for ids, _ in expected]
    assert [(i, output.input_token_count) for i, output in enumerate(outputs) if output.truncated] == [
        (5, 512)
    ]


def test_a_crowd_of_calls_and_streams_gets_them_too(served):
    server, expected = served

    def stream(text):
        with server.client(max_new_tokens=MOST) as client:
            return joined([piece for reply in client.stream([text]) for piece in reply.outputs])

    before = [server.metric(f"fuseline_batch_inputs_{part}") for part in ("sum", "count")]
    with server.client() as client, ThreadPoolExecutor(len(TEXTS)) as pool:
        together = client.start("Generate", TEXTS[::-1], max_new_tokens=MOST)
        streams = pool.map(stream, TEXTS)
        assert client.embed(TEXTS[:1]).shape == (1, 512)
        assert list(streams) == expected
        assert [joined([output]) for output in together.result().outputs] == expected[::-1]
    inputs, batches = (server.metric(f"fuseline_batch_inputs_{part}") for part in ("sum", "count"))
    assert (inputs - before[0]) / (batches - before[1]) > 2
    server.wait_until_idle()
    assert server.metric("fuseline_kv_cache_used_slots") == 0
