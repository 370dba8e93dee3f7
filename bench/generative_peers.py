#!/usr/bin/env python3
"""Times transformers' generate and diffusers' autoencoder on cases of `fuseline bench models`.

    .deps/reference/bin/python bench/generative_peers.py "t5-small-generate 8x64,vae-decode 256x256"

The weights are random. As in Fuseline, a case of generation makes 64 tokens for each source, and its time is
divided by 64. It runs in fp32 on a CPU, and in bf16 on a GPU.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from diffusers import AutoencoderKL
from transformers import T5Config, T5ForConditionalGeneration

NEW_TOKENS = 64
T5_SHAPES: dict[str, dict[str, Any]] = {
    "t5-small-generate": {},
    "flan-t5-base-generate": {
        "num_layers": 12,
        "d_model": 768,
        "num_heads": 12,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
    },
}


def prepare(model: str, first: int, second: int, form: dict[str, Any]) -> Callable[[], object]:
    if model in T5_SHAPES:
        config = T5Config(decoder_start_token_id=0, eos_token_id=None, **T5_SHAPES[model])
        t5 = T5ForConditionalGeneration(config).eval().to(**form)
        ids = (1000 + 13 * torch.arange(second, device=form["device"])).repeat(first, 1)
        return lambda: t5.generate(ids, max_new_tokens=NEW_TOKENS)
    vae = AutoencoderKL(
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
    )
    # Channels last is the faster layout.
    vae = vae.eval().to(**form, memory_format=torch.channels_last)
    run, shape = {
        "vae-decode": (vae.decode, (1, 4, second // 8, first // 8)),
        "vae-encode": (vae.encode, (1, 3, second, first)),
    }[model]
    pixels = torch.randn(shape).to(**form, memory_format=torch.channels_last)
    return lambda: run(pixels)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    form = {"device": options.device, "dtype": torch.float32 if options.device == "cpu" else torch.bfloat16}
    for case in options.cases.split(","):
        model, size = case.split()
        first, second = map(int, size.split("x"))
        run = prepare(model, first, second, form)
        seconds = []
        for _ in range(1 + options.repeats):
            start = time.perf_counter()
            run()
            if options.device == "cuda":
                torch.cuda.synchronize()
            seconds.append((time.perf_counter() - start) / (NEW_TOKENS if model in T5_SHAPES else 1))
        peer = "transformers" if model in T5_SHAPES else "diffusers"
        print(f"{case.strip():39} {peer:14}{1e6 * statistics.median(seconds[1:]):9.1f} us", flush=True)


if __name__ == "__main__":
    main()
