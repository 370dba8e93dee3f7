"""Models and inputs for the serving benchmarks, and the Python peer for large photos."""

import csv
import io
import json
import multiprocessing
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps
from safetensors import safe_open
from safetensors.numpy import save_file

# Under the names that `fuseline bench models` gives their shapes.
MODELS = {
    "bert-base": "google-bert/bert-base-uncased",
    "minilm-l6": "sentence-transformers/all-MiniLM-L6-v2",
    "vit-base": "google/vit-base-patch16-224",
}
PHONE_SIZE = (4032, 3024)
# A phone stores what its sensor saw, and notes how it was held: 6 is portrait, 1 landscape.
PHONE_ORIENTATIONS = (6, 1, 6, 1, 6, 1, 8, 3)


def download(program: Path, model: str) -> Path:
    """`model` is one of MODELS, a hub id or a folder."""
    command = [str(program), "download", MODELS.get(model, model)]
    return Path(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())


def model_folder(program: Path, model: str, outlines: Path | None, scratch: Path) -> Path:
    return fill_outline(outlines / model, scratch / model) if outlines else download(program, model)


def save_outline(model: Path, outline: Path) -> None:
    """Copies a model's small files, and the shapes of its weights."""
    shutil.copytree(
        model, outline, ignore=shutil.ignore_patterns("*.safetensors", "*.md"), dirs_exist_ok=True
    )
    with safe_open(model / "model.safetensors", "numpy") as file:
        tensors = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        shapes = {name: tensor.get_shape() for name, tensor in tensors.items() if "F" in tensor.get_dtype()}
    (outline / "shapes.json").write_text(json.dumps(shapes))


def fill_outline(outline: Path, model: Path) -> Path:
    """Writes a full-size model with random weights; zeros would draw less power, and so run faster."""
    shutil.copytree(outline, model)
    normals = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float16)
    weights = {}
    for i, (name, shape) in enumerate(json.loads((outline / "shapes.json").read_text()).items()):
        is_gain = len(shape) == 1 and name.endswith(("weight", "gamma"))
        values = np.resize(np.roll(normals, 4099 * i), shape)
        weights[name] = values + 1 if is_gain else values
    save_file(weights, model / "model.safetensors")
    return model


def write_sentences(sts_file: Path, out: Path) -> Path:
    with sts_file.open(encoding="utf-8", newline="") as file:
        sentences = dict.fromkeys(sentence for row in csv.reader(file) for sentence in row[:2])
    out.write_text("\n".join(sentences), encoding="utf-8")
    return out


def write_phone_photos(photos: Path, out: Path) -> Path:
    """12-megapixel JPEGs of about 3 MB. Each is a mosaic, since one enlarged photo would be too smooth."""
    paths = sorted(photos.glob("*.jpg"))
    across = 6
    tile = (PHONE_SIZE[0] // across, PHONE_SIZE[1] // across)

    def write(index: int) -> None:
        mosaic = Image.new("RGB", PHONE_SIZE)
        grain = np.random.default_rng(index).normal(0, 2, (tile[1], tile[0], 1))
        for i in range(across * across):
            photo = Image.open(paths[(index * across * across + i) % len(paths)]).convert("RGB").resize(tile)
            pixels = (np.asarray(photo) + grain).clip(0, 255).astype(np.uint8)
            mosaic.paste(Image.fromarray(pixels), (i % across * tile[0], i // across * tile[1]))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = PHONE_ORIENTATIONS[index]
        mosaic.save(out / f"{index}.jpg", quality=92, subsampling="4:2:0", exif=exif)

    out.mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(len(PHONE_ORIENTATIONS))))
    return out


def _preprocess_for(
    processor: Any, files: list[bytes], first: int, seconds: float, ready: Any, rates: Any
) -> None:
    def preprocess(index: int) -> None:
        image = Image.open(io.BytesIO(files[index % len(files)]))
        ImageOps.exif_transpose(image, in_place=True)
        processor(image if image.mode == "RGB" else image.convert("RGB"), return_tensors="pt")

    preprocess(first)
    ready.wait()
    began, done = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        preprocess(first + done)
        done += 1
    rates.put(done / (time.perf_counter() - began))


def peer_images_a_second(model: Path, photos: Path, seconds: float) -> dict[str, float]:
    """Pillow and each of transformers' image processors, a process a core. The model's time is left out."""
    import torch
    import transformers

    torch.set_num_threads(1)
    names = ["ViTImageProcessorPil"]
    if transformers.utils.is_torchvision_available():
        names.append("ViTImageProcessor")
    files = [path.read_bytes() for path in sorted(photos.iterdir())]
    cores = len(os.sched_getaffinity(0))
    context = multiprocessing.get_context("fork")  # Or each process would import torch again.
    found = {}
    for name in names:
        processor = getattr(transformers, name).from_pretrained(model)
        ready, rates = context.Barrier(cores), context.Queue()
        workers = [
            context.Process(
                target=_preprocess_for, args=(processor, files, i, seconds, ready, rates), daemon=True
            )
            for i in range(cores)
        ]
        for worker in workers:
            worker.start()
        found[name] = sum(rates.get(timeout=seconds + 60) for _ in workers)
        for worker in workers:
            worker.join()
    return found
