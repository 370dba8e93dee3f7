#!/usr/bin/env python3
"""Draws docs/speed.svg: each model case's speed, as a multiple of the `libraries` peer's.

chart.py OURS.json PEERS.json > docs/speed.svg
"""

import argparse
from collections.abc import Iterator
from xml.sax.saxutils import escape

from compare import read

WIDTH, LEFT, RIGHT, TOP, ROW = 720, 180, 60, 64, 24


def label(x: float, y: float, words: str, anchor: str = "start", extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{extra}>{escape(words)}</text>'


def draw(ratios: dict[str, float], gpu: str) -> Iterator[str]:
    bottom = TOP + ROW * len(ratios)
    unit = (WIDTH - LEFT - RIGHT) / max(1.0, *ratios.values())
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 12}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    yield '<rect width="100%" height="100%" fill="#ffffff"/>'
    yield label(12, 24, f"Fuseline's speed on an {gpu}", extra=' font-size="15" font-weight="bold"')
    yield label(LEFT + unit, TOP - 12, "NVIDIA's libraries under a CUDA graph", "middle")
    for index, (case, ratio) in enumerate(ratios.items()):
        y = TOP + ROW * index
        yield label(LEFT - 8, y + 14, case, "end")
        yield f'<rect x="{LEFT}" y="{y + 1}" width="{unit * ratio:.0f}" height="{ROW - 6}" fill="#3b82c4"/>'
        yield label(LEFT + unit * max(ratio, 1) + 6, y + 14, f"{ratio:.2f}×")
    yield f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#1f2328" stroke-dasharray="4 3"/>'
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ours")
    parser.add_argument("peers")
    args = parser.parse_args()

    ours = read(args.ours, "")
    peers = {
        (row["case"], row["gpu"]): row["us"] for row in read(args.peers, "") if row["peer"] == "libraries"
    }
    shared = [row for row in ours if (row["case"], row["gpu"]) in peers]
    if not shared:
        parser.error("the files have no case in common that was timed on the same GPU")
    ratios = {row["case"]: peers[row["case"], row["gpu"]] / row["us"] for row in shared}
    print("\n".join(draw(ratios, shared[0]["gpu"])))


if __name__ == "__main__":
    main()
