"""pytorch_model.bin, as torch writes it and as it is damaged."""

import collections
import io
import itertools
import json
import os
import pickle
import random
import re
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from torch.utils.serialization import config

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before 1.6"])


def saved(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def repacked(file, changes, **options):
    """The archive with other members, by their path in its folder. None removes one."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(file)) as old, zipfile.ZipFile(out, "w", **options) as new:
        for name in old.namelist():
            if (content := changes.get(name.partition("/")[2], old.read(name))) is not None:
                new.writestr(name, content)
    return out.getvalue()


def state():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 300), torch.nn.BatchNorm1d(4))
    base = torch.randn(4, 6, 5)
    tensors = module.state_dict()
    tensors |= {
        "tied": tensors["0.weight"],
        "parameter": module[0].bias,
        "steps": 7,
        "empty": torch.zeros(0, 3),
    }
    tensors |= {"half": base.half(), "bfloat": base.bfloat16(), "scalar": base[1, 2, 3], "offset": base[2:]}
    tensors |= {"turned": base.permute(2, 0, 1), "sliced": base.half()[1:, ::2, 1:4], "unit": base[:1, 2]}
    tensors |= {"expanded": base[0, 0].expand(3, 5), "position_ids": torch.arange(9).expand(2, 9)}
    return tensors


SMALL = collections.OrderedDict(a=torch.arange(6.0).view(2, 3).t(), b=torch.ones(2).half())


@pytest.fixture
def load(bin_dir, tmp_path):
    numbers = itertools.count()

    def run(*checkpoints):
        """For each file, or dict of files: "ok" or the error, the tensors, and which were copied."""
        folders = [tmp_path / str(next(numbers)) for _ in checkpoints]
        for folder, files in zip(folders, checkpoints):
            folder.mkdir()
            for name, content in (files if isinstance(files, dict) else {"pytorch_model.bin": files}).items():
                (folder / name).write_bytes(content)
        lines = "".join(f"{folder}\n" for folder in folders).encode()
        done = subprocess.run(
            [bin_dir / "torch_file_tool"], input=lines, capture_output=True, timeout=120, check=True
        )
        output, results = io.BytesIO(done.stdout), []
        for _ in folders:
            tensors, copied = {}, set()
            while found := re.fullmatch(r"(.*) (mapped|copied) (\d+)\n", line := output.readline().decode()):
                tensors[found[1]] = output.read(4 * int(found[3]))
                copied |= {found[1]} if found[2] == "copied" else set()
            results.append((line.strip(), tensors, copied))
        return results

    return run


def floats(tensors):
    return {
        name: np.ascontiguousarray(value.detach().float()).tobytes()
        for name, value in tensors.items()
        if torch.is_tensor(value) and value.is_floating_point() and value.numel()
    }


@FORMATS
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_reads_every_kind_of_view_and_copies_only_strided_ones(load, zipped, protocol):
    files = [saved(kind(state()), zipped, pickle_protocol=protocol) for kind in (lambda same: same, dict)]
    assert load(*files) == [("ok", floats(state()), {"turned", "sliced", "expanded"})] * 2


@FORMATS
def test_reads_shards_and_many_tensors(load, zipped):
    parts = {"1.bin": SMALL, "2.bin": {f"t{i}": torch.full([2], float(i)) for i in range(1500)}}
    index = {"weight_map": {name: file for file, part in parts.items() for name in part}}
    files = {file: saved(part, zipped) for file, part in parts.items()}
    [(outcome, tensors, _)] = load(files | {"pytorch_model.bin.index.json": json.dumps(index).encode()})
    assert (outcome, tensors) == ("ok", floats(SMALL | parts["2.bin"]))


def test_reads_zip64_members_and_archives_without_checksums(load, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 3)
    wide = repacked(saved(SMALL), {})
    assert b"\xff" * 8 in wide
    with config.patch("save.compute_crc32", False):
        unchecked = saved(SMALL)
    assert [result[:2] for result in load(wide, unchecked)] == [("ok", floats(SMALL))] * 2


class Call:
    """Is pickled as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_reads_the_ordered_dict_of_python_2(load):
    file = saved(Call(collections.OrderedDict, [list(pair) for pair in SMALL.items()]), zipped=False)
    assert load(file.replace(b"X\7\0\0\0storage", b"U\7storage"))[0][:2] == ("ok", floats(SMALL))


def view(offset, shape, strides):
    storage = torch.zeros(6)._typed_storage()
    return {"a": Call(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, {})}


@FORMATS
def test_refuses_other_objects_and_runs_nothing(load, zipped, tmp_path):
    cases = [
        (SMALL | {"x": Call(os.mkdir, str(tmp_path / "ran"))}, "unsupported: .* object posix.mkdir"),
        (torch.nn.Linear(2, 2), "unsupported: .* object torch.nn.modules.linear.Linear"),
        ({"a": torch.eye(2).to_sparse()}, "unsupported: .* object torch._utils._rebuild_sparse_tensor"),
        ({"state_dict": SMALL, "epoch": 3}, "unsupported: .* not a flat dictionary"),
        (torch.ones(2), "unsupported: .* not a flat dictionary"),
        ({"a": torch.ones(2)._neg_view()}, "unsupported: .* not a flat dictionary"),
        ({"a": torch.ones(1).expand(10**6, 10**6)}, r"unsupported: .* expands tensor a to \[1000000, "),
        (view(1, (2, 3), (3, 1)), "data_loss: .* tensor a reaches past its storage"),
        (view(0, (2**52,) * 16, (2**52,) * 16), "data_loss: .* tensor a reaches past its storage"),
        (view(5, (2,), (-1,)), "data_loss: .* a number is not"),
        (view(0, (2, 3), (1,)), "data_loss: .* a tensor is not"),
    ]
    for (outcome, *_), (_, pattern) in zip(load(*(saved(value, zipped) for value, _ in cases)), cases):
        assert re.match(pattern, outcome) and "pytorch_model.bin" in outcome, outcome
    assert not (tmp_path / "ran").exists()


def test_names_the_damage(load):
    file, stream = saved(SMALL), saved(SMALL, zipped=False)
    cases = [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<html>Not found</html>", "does not start as the files of torch.save do"),
        (pickle.dumps({"a": 1}), "does not start as the files of torch.save do"),
        (file[:-100], "cut short"),
        (stream[:-1], "cut short"),
        (stream + b"\0", "1 bytes follow its last storage"),
        (stream.replace(b"little_endianq\2\x88", b"little_endianq\2\x89"), "big-endian"),
        (file.replace(np.float32(5).tobytes(), np.float32(6).tobytes()), "data/0 fails its checksum"),
        (repacked(file, {}, compression=zipfile.ZIP_DEFLATED), "compressed"),
        (repacked(file, {"byteorder": b"big"}), "big-endian"),
        (repacked(file, {"data.pkl": None}), "without torch's data.pkl"),
        (repacked(file, {"data/0": None}), "tensor a has 0 bytes, not 24"),
        (repacked(file, {"data.pkl": b"\x80\2)" + b"\x85" * 10**6 + b"."}), "not a flat dictionary"),
        (repacked(file, {"data.pkl": b"\x80\2" + b"(" * 10**7}), "more than 4194304 instructions"),
        (repacked(file, {"data.pkl": b"\x80\2X\xff\xff\xff\xff"}), "its pickle is cut short"),
        (repacked(file, {"data.pkl": b"\x80\2}r\xff\xff\xff\xffh\1."}), "without the operands"),
    ]
    for (outcome, *_), (_, words) in zip(load(*(file for file, _ in cases)), cases):
        assert words in outcome


@FORMATS
def test_every_cut_is_refused(load, zipped):
    file = saved(SMALL, zipped)
    assert {outcome[:9] for outcome, *_ in load(*(file[:end] for end in range(len(file))))} == {"data_loss"}


def mutants(content, count):
    rng = random.Random(0)
    for _ in range(count):
        mutant, at = bytearray(content), rng.randrange(len(content))
        mutant[at : at + rng.choice((0, 1, 1, 1, 5))] = rng.choice(
            (b"", b"\xff", rng.randbytes(1), rng.randbytes(1))
        )
        yield bytes(mutant)


def test_a_damaged_archive_never_gives_other_numbers(load):
    results = load(*mutants(saved(SMALL), 2000))
    assert all(tensors == floats(SMALL) for outcome, tensors, _ in results if outcome == "ok")
    assert {outcome.split(":")[0] for outcome, *_ in results} == {"ok", "data_loss", "unsupported"}


def test_damage_that_no_checksum_shows_ends_in_an_ordinary_error_or_none(load):
    results = load(*mutants(saved(SMALL, zipped=False), 3000))
    assert {outcome.split(":")[0] for outcome, *_ in results} == {"ok", "data_loss", "unsupported"}
