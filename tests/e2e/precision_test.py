"""--precision int8 and fp8 on the CPU, which imitates FP8: accuracy, plans, their cache, and refusals."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from precision_checks import EVERY_LAYER, FAMILIES, IMITATING_FP8, check_family, read_sts, write_families
from sample_images import encoded, half_a_jpeg, picture
from serving import (
    MINILM,
    PATIENCE,
    TEST_SETTINGS,
    Server,
    assert_same_bits_in_any_batch,
    clean_environment,
    cosines,
)

TEXTS = ["blue door", "", "7.1", "Bees swarm in May, when the hive is crowded.", "the cat sat " * 100]
SHORT = ("--max-input-tokens", 32)  # The samples are cut too, which saves time.


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {folder.name: folder for folder in write_families(tmp_path_factory.mktemp("families"))}


@pytest.fixture(scope="module")
def exact(program, folders):
    with Server(program, MINILM, *folders.values()) as server:
        yield server


@pytest.fixture(scope="module")
def families(program, folders):
    with Server(program, *folders.values(), "--precision", "int8", *EVERY_LAYER) as server:
        yield server


@pytest.fixture
def start(program, folders):
    """Serves a tiny embedder once, and gives its log, its plan and the bits of its vectors."""

    def once(*arguments, model="mpnet", inputs=TEXTS):
        flags = ("--precision", "int8", *SHORT, *arguments)
        with Server(program, folders[model], *flags, env=IMITATING_FP8) as server, server.client() as client:
            return server.log, client.models()[model].plan, client.embed(inputs).tobytes()

    return once


@pytest.fixture
def complaint(program, folders):
    def run(*arguments, model="mpnet"):
        flags = ("--precision", "int8", *SHORT, *arguments)
        command = [program, "serve", folders[model], *map(str, flags)]
        environment = clean_environment(TEST_SETTINGS | IMITATING_FP8)
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode in (1, 2), result.stderr
        return result.stderr

    return run


@pytest.fixture(scope="module")
def minilm(program):
    with Server(program, MINILM, "--precision", "int8") as server, server.client() as client:
        yield client


def test_minilm_in_int8(minilm, exact):
    [model] = minilm.models().values()
    assert (model.precision, model.plan.other_precision) == ("int8", "fp32")
    assert model.plan.parts[0].work_share >= 0.75
    with exact.client(model=MINILM) as client:
        assert 0.995 <= cosines(minilm.embed(TEXTS), client.embed(TEXTS)).mean() < 0.99999
    assert_same_bits_in_any_batch(minilm.embed, TEXTS)


def test_what_minilm_measures_of_itself_holds_on_sts(minilm, exact, data_dir):
    sentences, _ = read_sts(data_dir, step=15)
    with exact.client(model=MINILM) as client:
        found = cosines(minilm.embed(sentences), client.embed(sentences)).mean()
    [model] = minilm.models().values()
    assert found >= 0.995 and 0.5 < (1 - found) / (1 - model.plan.parts[0].mean_cosine) < 2


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_matches(families, exact, name):
    check_family(families, exact, name, "int8")


def test_layers_are_kept_to_meet_the_limit_and_are_named_everywhere(program, folders, start):
    limit = round(1 - (1 - start("--precision", "fp8", *EVERY_LAYER)[1].parts[0].mean_cosine) / 2, 6)
    flags = ("--precision", "fp8", *SHORT, "--min-cosine", limit)
    with Server(program, folders["mpnet"], *flags, env=IMITATING_FP8) as server, server.client() as client:
        [part] = client.models()["mpnet"].plan.parts
        assert part.mean_cosine >= limit and part.kept_layers and 0.2 <= part.work_share < 1
        assert f"kept in fp32: {', '.join(part.kept_layers)}\n" in server.log
        kept = server.samples("fuseline_plan_kept_layer_info", model="mpnet", modality="text")
        assert sorted(labels["layer"] for labels, _ in kept) == sorted(part.kept_layers)
        figures = [
            server.metric(f"fuseline_plan_{name}") for name in ("mean_cosine", "least_cosine", "work_ratio")
        ]
        assert figures == pytest.approx([part.mean_cosine, part.least_cosine, part.work_share])
        assert server.metric("fuseline_model_info", precision="fp8") == 1
        manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
        assert set(re.findall(r"fuseline_plan_\w+", server.metrics_text())) == set(
            re.findall(r"fuseline_plan_\w+", manual)
        )


def test_it_does_not_start_if_no_plan_meets_the_limit(complaint, tmp_path):
    message = complaint("--min-cosine", 1, "--plan", tmp_path / "plan.json", "--plan-cache", tmp_path)
    assert "no int8 plan meets --min-cosine 1" in message and "lower --min-cosine" in message
    assert not list(tmp_path.iterdir())


def test_a_restart_takes_the_cached_plan_unless_something_changed(start, tmp_path):
    (first, *made), (second, *reused) = start("--plan-cache", tmp_path), start("--plan-cache", tmp_path)
    assert "calibrating" in first and "calibrating" not in second and reused == made
    changes = [
        ("--min-cosine", 0.9),
        ("--pooling", "max"),
        ("--default-prompt", "a "),
        ("--precision", "fp8"),
    ]
    for change in changes:
        assert "calibrating" in start("--plan-cache", tmp_path, *change)[0]
    assert len(list(tmp_path.iterdir())) == 1 + len(changes)


def test_a_damaged_or_unwritable_cache_costs_only_time(start, tmp_path):
    _, *made = start("--plan-cache", tmp_path)
    [file] = tmp_path.iterdir()
    whole = file.read_text()
    for damaged in (whole[: len(whole) // 2], whole.replace('"factors": [', '"factors": [1', 1)):
        file.write_text(damaged)
        log, *again = start("--plan-cache", tmp_path)
        assert "passing over the cached plan" in log and again == made and file.read_text() == whole
    log, *again = start("--plan-cache", file / "inside")
    assert "set --plan-cache" in log and again == made


def test_a_pinned_plan_serves_its_own_model_alone(start, complaint, tmp_path):
    file = tmp_path / "my plan.json"
    _, *made = start("--plan", file)
    plan = json.loads(file.read_text())
    file.write_text(json.dumps(plan, indent=1, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    log, *pinned = start("--plan", file, "--default-prompt", "", "--calibration", tmp_path / "gone.txt")
    assert "using the pinned plan" in log and pinned == made

    assert "was made for mpnet" in complaint("--plan", file, model="sentence-t5")
    assert "is for --precision int8, not fp8" in complaint("--plan", file, "--precision", "fp8")
    assert "below --min-cosine" in complaint("--plan", file, "--min-cosine", 1)
    for change, words in (({"version": 2}, "supports 1"), ({"passes": []}, "damaged or edited")):
        file.write_text(json.dumps(plan | change))
        assert words in complaint("--plan", file)


def test_own_samples_make_the_plan_and_are_what_it_is_measured_on(start, tmp_path):
    (tmp_path / "photos").mkdir()
    for i in range(4):
        (tmp_path / "photos" / f"{i}.JPG").write_bytes(encoded(picture(90, 70, i), "JPEG"))
    (tmp_path / "photos" / "half.jpg").write_bytes(half_a_jpeg())
    rows = "".join(f'{i},"{"cat " * (i // 8)}and, {"dog " * (i % 8)}"\r\n' for i in range(40))
    (tmp_path / "texts.csv").write_text(f"id,text\r\n{rows}", encoding="utf-16")

    log, plan, _ = start("--calibration", tmp_path, *EVERY_LAYER, model="clip")
    assert "texts: 40 of yours" in log and "images: 4 of yours" in log
    assert re.search(r"passing over \S+half.jpg", log)
    assert [part.samples for part in plan.parts] == [20, 16]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--min-cosine", "99.5"], "--min-cosine must be a number from 0 to 1"),
        (["--calibration", "{}/absent"], "cannot read --calibration"),
        (["--calibration", "{}"], "holds no texts"),
        (["--plan", "{}/absent/plan.json"], "there is no folder"),
        (["--plan", "{}"], "is a folder"),
        (["--plan", "{}/plan.json", "--precision", "auto"], "--plan needs --precision int8 or fp8"),
    ],
)
def test_flags_that_cannot_be_met_are_refused(complaint, tmp_path, arguments, words):
    assert words in complaint(*(argument.format(tmp_path) for argument in arguments))


def test_a_signal_ends_calibration(program, tmp_path):
    command = [program, "serve", MINILM, "--precision", "int8", "--plan-cache", tmp_path]
    environment = clean_environment(TEST_SETTINGS)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert any("calibrating" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
    assert not list(tmp_path.iterdir())
