"""Which files are fetched, and how the cache is shared with huggingface_hub."""

import json
import shutil
import subprocess

import huggingface_hub.constants
import huggingface_hub.errors
import huggingface_hub.utils
import pytest
from hub_client import MODEL, NEEDED, UNNEEDED, WEIGHTS, files_in
from mock_hub import Fault, checksum


@pytest.fixture
def theirs(hub, client, monkeypatch):
    """Arguments that point huggingface_hub at the same hub and cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return {"repo_id": MODEL, "cache_dir": client.cache, "endpoint": hub.url, "token": False}


def test_takes_only_what_serving_needs(hub, client):
    hub.page_size = 3
    folder = client.fetch().folder()
    assert folder == client.repo / "snapshots" / hub.commit
    assert files_in(folder) == NEEDED
    assert len(hub.downloads()) == len(NEEDED)


def test_takes_the_shards_that_the_index_names(hub, client):
    shards = {"a": "model-1.safetensors", "b": "part #2 é.safetensors", "c": "model-1.safetensors"}
    files = {
        "config.json": b"{}",
        "preprocessor_config.json": b"",
        "model.safetensors.index.json": json.dumps({"weight_map": shards}).encode(),
        "model-1.safetensors": b"one",
        "part #2 é.safetensors": b"two",
    }
    hub.publish("acme/sharded", files | {"model.fp16.safetensors": b"unused"})
    assert files_in(client.fetch("acme/sharded").folder()) == files


def test_takes_a_transformer_from_its_module_folder(hub, client):
    files = {f"0_Transformer/{name}": NEEDED[name] for name in ("config.json", "model.safetensors")}
    files["modules.json"] = b'[{"path": "./0_Transformer/"}]'
    hub.publish("acme/old", files)
    assert files_in(client.fetch("acme/old").folder()) == files


VAE = {"config.json": b'{"_class_name": "AutoencoderKL"}', "diffusion_pytorch_model.safetensors": b"x"}
PIPELINE = {
    "model_index.json": b"{}",
    "unet/config.json": b'{"_class_name": "UNet2DConditionModel"}',
    "unet/diffusion_pytorch_model.safetensors": b"large",
    "vae/diffusion_pytorch_model.bin": b"a pickle",
    "vae/diffusion_pytorch_model.fp16.safetensors": b"halves",
} | {f"vae/{name}": content for name, content in VAE.items()}


@pytest.mark.parametrize("model", ["acme/vae", "acme/painter", "acme/painter/vae"])
def test_takes_an_autoencoder_alone(hub, client, model):
    hub.publish("acme/vae", VAE | {"vae-ft.safetensors": b"for other programs"})
    hub.publish("acme/painter", PIPELINE)
    folder = client.fetch(model).folder()
    assert files_in(folder) == VAE and len(hub.downloads()) == len(VAE)
    assert client.fetch(model, HF_HUB_OFFLINE="1").folder() == folder


def test_takes_an_autoencoder_from_what_diffusers_has_cached(hub, client, theirs):
    hub.publish("acme/painter", PIPELINE)
    for name in VAE:
        huggingface_hub.hf_hub_download(
            filename=name, subfolder="vae", **theirs | {"repo_id": "acme/painter"}
        )
    result = client.fetch("acme/painter/vae", HF_HUB_OFFLINE="1")
    assert files_in(result.folder()) == VAE and not result.warning()


def test_refuses_a_pipelines_other_parts_before_fetching_weights(hub, client):
    hub.publish("acme/painter", PIPELINE)
    assert "is for a UNet2DConditionModel" in client.fetch("acme/painter/unet").error("unsupported")
    assert "has no vea/config.json" in client.fetch("acme/painter/vea").error("unsupported")
    assert not hub.downloads(".safetensors")


def test_a_cache_without_the_settings_of_generation_still_serves(hub, client):
    settings = {"generation_config.json": b"{}"}
    files = NEEDED | settings | {"config.json": b'{"is_encoder_decoder": true}'}
    hub.publish("acme/writer", files)
    hub.publish("acme/reader", NEEDED | settings)
    assert files_in(client.fetch("acme/reader").folder()) == NEEDED
    folder = client.fetch("acme/writer").folder()
    assert files_in(folder) == files
    (folder / "generation_config.json").unlink()
    assert "without generation_config.json" in client.fetch("acme/writer", HF_HUB_OFFLINE="1").warning()
    assert files_in(client.fetch("acme/writer").folder()) == files


DENSE = {
    "modules.json": b'[{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]',
    "2_Dense/config.json": b"{}",
}
SHARDS = b'{"weight_map": {"a": "part-1.bin"}}'


@pytest.mark.parametrize(
    ("needed", "unneeded"),
    [
        ({"pytorch_model.bin": b"x"}, ["colbert_linear.pt", "training_args.bin"]),
        ({"pytorch_model.bin.index.json": SHARDS, "part-1.bin": b"x"}, ["part-2.bin"]),
        ({"model.safetensors.index.json": SHARDS, "part-1.bin": b"x"}, ["pytorch_model.bin"]),
        (DENSE | {"model.safetensors": b"x", "2_Dense/pytorch_model.bin": b"y"}, ["pytorch_model.bin"]),
    ],
)
def test_takes_a_pickle_only_from_a_folder_without_safetensors(hub, client, needed, unneeded):
    files = needed | {"config.json": b"{}"}
    hub.publish("acme/pickled", files | dict.fromkeys(unneeded, b"unused"))
    assert files_in(client.fetch("acme/pickled").folder()) == files


@pytest.mark.parametrize(
    ("needed", "unneeded"),
    [
        ("vocab.json merges.txt sentence_roberta_config.json", ""),
        ("sentencepiece.bpe.model", ""),
        ("tokenizer.json chat_template.jinja", "vocab.json merges.txt sentencepiece.bpe.model"),
        ("tokenizer.json spiece.model processor_config.json preprocessor_config.json", ""),
    ],
)
def test_takes_the_files_of_each_kind_of_tokenizer(hub, client, needed, unneeded):
    files = {name: name.encode() for name in ["config.json", "model.safetensors", *needed.split()]}
    hub.publish("acme/words", files | dict.fromkeys(unneeded.split(), b"unused"))
    assert files_in(client.fetch("acme/words").folder()) == files


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({"config.json": b"{}", "tf_model.h5": b"x"}, "unsupported", "neither model.safetensors nor pytorch"),
        (DENSE | {"config.json": b"{}", "2_Dense/model.safetensors": b"x"}, "unsupported", "neither"),
        ({"model.safetensors": b"x"}, "unsupported", "has no config.json"),
        ({}, "unsupported", "has no config.json"),
        (NEEDED | {"modules.json": b"[{"}, "data_loss", "modules.json of acme/odd"),
        ({"model.safetensors.index.json": b'{"weight_map": {"a": "gone"}}'}, "data_loss", "the shard gone"),
    ],
)
def test_refuses_a_model_that_cannot_serve_before_fetching_weights(hub, client, files, code, words):
    hub.publish("acme/odd", files)
    assert words in client.fetch("acme/odd").error(code)
    assert not hub.downloads(".safetensors") and not hub.downloads(".bin")


def test_writes_nothing_outside_the_snapshot(hub, client):
    hub.publish(
        "acme/odd", NEEDED | {"modules.json": b'[{"path": "../../.."}]', "../../../config.json": b"{}"}
    )
    client.fetch("acme/odd").folder()
    assert not (client.cache / "config.json").exists()


@pytest.mark.parametrize(
    "name", ["../../../../x.safetensors", "{home}/x.safetensors", "a/../../../../../x.safetensors"]
)
def test_an_index_or_a_checksum_names_nothing_outside(hub, client, name):
    name = name.format(home=client.home)
    index = json.dumps({"weight_map": {"any": name}}).encode()
    hub.publish("acme/odd", {"config.json": b"{}", "model.safetensors.index.json": index, name: b"x"})
    assert "which the model does not have" in client.fetch("acme/odd").error("data_loss")

    tree = [
        {"type": "file", "path": path, "size": 1, "oid": name[3:]}
        for path in ("config.json", "model.safetensors")
    ]
    hub.faults[f"/tree/{hub.commit}"] = [Fault(status=200, body=json.dumps(tree).encode())]
    assert "checksum" in client.fetch().error("permission_denied")
    hub.faults["/revision/main"] = [Fault(status=200, body=json.dumps({"sha": name}).encode())]
    assert "40 hex digits" in client.fetch().error("data_loss")
    assert "expected a branch" in client.fetch(f"{MODEL}@{name}").error("invalid_argument")
    assert not list(client.home.rglob("x.safetensors*"))


def test_a_cached_model_needs_no_network_and_writes_nothing(hub, client):
    folder = client.fetch().folder()
    hub.requests.clear()
    shutil.rmtree(client.cache / ".locks")
    before = {path: path.lstat().st_mtime_ns for path in client.cache.rglob("*")}
    for spec in (MODEL, f"{MODEL}@{hub.commit}", f"{hub.url}/{MODEL}"):
        result = client.fetch(spec)
        assert (result.folder(), result.warning(), result.progress) == (folder, "", "")
    assert hub.requests == []
    assert {path: path.lstat().st_mtime_ns for path in client.cache.rglob("*")} == before


def test_offline_never_asks(hub, client):
    assert "HF_HUB_OFFLINE" in client.fetch(HF_HUB_OFFLINE="1").error("unavailable")
    assert hub.requests == []
    folder = client.fetch().folder()
    assert client.fetch("--refresh", MODEL, HF_HUB_OFFLINE="1").folder() == folder


def test_revisions_share_their_blobs(hub, client):
    client.fetch().folder()
    changed = NEEDED | {"config.json": b'{"model_type": "bert", "new": 1}'}
    commit = hub.publish(MODEL, changed, revision="refs/pr/7")
    hub.requests.clear()
    assert files_in(client.fetch(f"{MODEL}@refs/pr/7").folder()) == changed
    assert len(hub.downloads()) == 1
    assert (client.repo / "refs/refs/pr/7").read_text() == commit
    assert client.fetch().folder().name == hub.commit


def test_a_refresh_follows_the_branch_and_a_failed_one_keeps_the_old_commit(hub, client):
    client.fetch().folder()
    commit = hub.publish(MODEL, NEEDED | {"model.safetensors": b"retrained"})
    hub.faults["model.safetensors"] = [Fault(status=500)] * 5
    client.fetch("--refresh", MODEL).error("unavailable")
    assert client.fetch().folder().name == hub.commit
    assert client.fetch("--refresh", MODEL).folder().name == commit
    assert client.fetch().folder().name == commit


@pytest.mark.parametrize(
    "damage", ["blob gone", "blob cut", "link gone", "ref empty", "listing cut", "modules"]
)
def test_mends_a_damaged_cache(hub, client, damage):
    folder = client.fetch().folder()
    weights = folder / "model.safetensors"
    {
        "blob gone": weights.resolve().unlink,
        "blob cut": lambda: weights.write_bytes(WEIGHTS[:100]),
        "link gone": (folder / "1_Pooling/config.json").unlink,
        "ref empty": lambda: (client.repo / "refs/main").write_text(""),
        "listing cut": lambda: (client.repo / f"trees/{hub.commit}.json").write_text("{"),
        "modules": lambda: (folder / "modules.json").write_bytes(bytes(len(NEEDED["modules.json"]))),
    }[damage]()
    assert files_in(client.fetch().folder()) == NEEDED
    assert len(hub.downloads("model.safetensors")) == (2 if damage.startswith("blob") else 1)


def test_a_refresh_finds_damage_that_keeps_the_size(client):
    (client.fetch().folder() / "model.safetensors").write_bytes(WEIGHTS[::-1])
    assert files_in(client.fetch("--refresh", MODEL).folder()) == NEEDED


def test_huggingface_hub_reads_our_cache(hub, client, theirs):
    folder = client.fetch().folder()
    found = huggingface_hub.snapshot_download(**theirs, allow_patterns=list(NEEDED), local_files_only=True)
    assert found == str(folder)
    scan = huggingface_hub.scan_cache_dir(client.cache)
    assert not scan.warnings
    assert [(repo.repo_id, repo.nb_files, list(repo.refs)) for repo in scan.repos] == [
        (MODEL, len(NEEDED), ["main"])
    ]
    hub.requests.clear()
    huggingface_hub.snapshot_download(**theirs)
    assert files_in(folder) == NEEDED | UNNEEDED
    assert len(hub.downloads()) == len(UNNEEDED)
    assert not [request for request in hub.requests if "/tree/" in request.path], "our listing was not used"


def test_we_read_a_snapshot_of_huggingface_hub(hub, client, theirs):
    folder = huggingface_hub.snapshot_download(**theirs)
    hub.requests.clear()
    assert str(client.fetch().folder()) == folder
    assert hub.requests == []


def test_we_read_files_that_huggingface_hub_took_one_by_one(hub, client, theirs):
    for name in NEEDED:
        huggingface_hub.hf_hub_download(**theirs, filename=name)
    hub.requests.clear()
    assert client.fetch().warning() == ""
    assert hub.requests == []


TRANSFORMERS_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


def test_completes_what_transformers_left_out(hub, client, theirs):
    """transformers never asks for modules.json, and without it a model would pool in another way."""
    for name in TRANSFORMERS_FILES:
        huggingface_hub.hf_hub_download(**theirs, filename=name)
    assert "without modules.json" in client.fetch(HF_HUB_OFFLINE="1").warning()
    hub.faults["/revision/main"] = [Fault(status=503)]
    assert "HTTP 503" in client.fetch().warning()
    assert files_in(client.fetch().folder()) == NEEDED
    assert len(hub.downloads("model.safetensors")) == 1


def test_trusts_a_record_that_a_file_does_not_exist(hub, client, theirs):
    hub.publish(MODEL, {name: NEEDED[name] for name in TRANSFORMERS_FILES})
    for name in TRANSFORMERS_FILES:
        huggingface_hub.hf_hub_download(**theirs, filename=name)
    with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
        huggingface_hub.hf_hub_download(**theirs, filename="modules.json")
    hub.requests.clear()
    assert client.fetch().warning() == ""
    assert hub.requests == []


def test_waits_for_the_lock_of_huggingface_hub(hub, client):
    lock = client.cache / ".locks" / client.repo.name / f"{checksum('model.safetensors', WEIGHTS)}.lock"
    lock.parent.mkdir(parents=True)
    with huggingface_hub.utils.WeakFileLock(lock):
        process = client.start()
        process.stderr.readline()  # The download has begun.
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        assert not hub.downloads("model.safetensors")
    assert files_in(client.finish(process).folder()) == NEEDED


def test_the_flags_of_tei_choose_the_revision_the_token_and_the_cache(hub, client, bin_dir):
    hub.token = "hf_flag"
    commit = hub.publish(MODEL, NEEDED | {"config.json": b'{"model_type": "none such"}'}, revision="v2")
    flags = [
        "--model-id",
        MODEL,
        "--revision",
        "v2",
        "--hf-token",
        hub.token,
        "--port",
        "0",
        "--device",
        "cpu",
    ]
    variables = client.env | {
        "HF_TOKEN": "hf_variable",
        "HUGGINGFACE_HUB_CACHE": "data",
        "HF_HUB_CACHE": "other",
    }
    result = subprocess.run(
        [bin_dir / "fuseline", *flags], env=variables, cwd=client.home, capture_output=True, timeout=50
    )
    assert b"none such" in result.stderr
    assert (client.home / "data" / client.repo.name / "snapshots" / commit / "config.json").is_file()
