#!/usr/bin/env python3
"""Times BERT and a step of Stable Diffusion's UNet in PyTorch, before and after `fuseline.torch.optimize`.

    PYTHONPATH=python/src python bench/torch_models.py bert unet

It needs a GPU build of PyTorch, transformers, diffusers and the kernel library. The weights are random. Each
way to run is timed as plain calls, and as one captured graph, which leaves out the host's share.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import fuseline.torch
import torch
from diffusers import UNet2DConditionModel
from torch import Tensor, nn
from transformers import BertConfig, BertModel

Case = tuple[nn.Module, list[Tensor]]
WARM_UPS = 3


def bert(tiny: bool) -> Case:
    """bert-base, on 32 texts of 512 tokens."""
    config = BertConfig(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    model = BertModel(config if tiny else BertConfig())
    return model, [torch.randint(1000, 30000, (2, 8) if tiny else (32, 512))]


def unet(tiny: bool) -> Case:
    """Stable Diffusion 1.5, on a guided step for one picture of 512 by 512."""
    small: dict[str, Any] = {
        "block_out_channels": [16],
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "layers_per_block": 1,
        "norm_num_groups": 4,
        "attention_head_dim": 2,
    }
    side, tokens, width = (2, 3, 16) if tiny else (64, 77, 768)
    model = UNet2DConditionModel(cross_attention_dim=width, **(small if tiny else {}))
    # Channels last is the faster layout for PyTorch too.
    model.to(memory_format=torch.channels_last)
    return model, [torch.randn(2, 4, side, side), torch.tensor([500]), torch.randn(2, tokens, width)]


CASES = {"bert": bert, "unet": unet}


def median_ms(run: Callable[[], object], repeats: int, device: torch.device) -> float:
    seconds = []
    for _ in range(WARM_UPS + repeats):
        start = time.perf_counter()
        run()
        torch.get_device_module(device).synchronize(device)
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[WARM_UPS:])


def capture(run: Callable[[], object]) -> Callable[[], None]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        run()  # Libraries set a stream up at its first use.
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def measure(model: nn.Module, inputs: list[Tensor], exact: Tensor, repeats: int) -> str:
    def run() -> Tensor:
        return model(*inputs, return_dict=False)[0]

    error = ((run() - exact).norm() / exact.norm()).item()
    calls = median_ms(run, repeats, exact.device)
    graph = median_ms(capture(run), repeats, exact.device) if exact.is_cuda else float("nan")
    return f"{calls:10.3f}{graph:10.3f}{error:10.1e}"


@torch.no_grad()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--dtype", choices=["float16", "bfloat16"], default="float16")
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--tiny", action="store_true", help="to try the script, and not for its figures")
    options = parser.parse_args(arguments)
    dtype = getattr(torch, options.dtype)
    if options.device.type == "cuda":
        if not torch.cuda.is_available():
            parser.error(f"PyTorch {torch.__version__} sees no GPU")
        torch.cuda.set_device(options.device.index or 0)
        torch.backends.cudnn.benchmark = True
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.dtype}")

    for name in options.cases:
        torch.manual_seed(0)
        model, inputs = CASES[name](options.tiny)
        model, inputs = model.to(options.device).eval(), [x.to(options.device) for x in inputs]
        exact = model(*inputs, return_dict=False)[0]
        model, inputs = model.to(dtype), [x.to(dtype) if x.is_floating_point() else x for x in inputs]
        ours = copy.deepcopy(model)
        print(f"\n{fuseline.torch.optimize(ours, frozen=True)}\n{name:20}  calls ms  graph ms     error")
        for label, module in (("pytorch", model), ("fuseline", ours)):
            torch.compiler.reset()
            for way, runner in (
                ("eager", module),
                ("compiled", torch.compile(module, backend=options.backend)),
            ):
                print(f"{label:9}{way:11}{measure(runner, inputs, exact, options.repeats)}", flush=True)


if __name__ == "__main__":
    main()
