"""Writes gguf.json: blocks of 32 floats, and the bytes that the `gguf` package makes of them."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

Block = NDArray[np.float32]
FP4_TIES = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0]


def blocks() -> list[Block]:
    """Random blocks of many sizes, then the edges: zeros, ties, and peaks of both signs."""
    random = np.random.default_rng(0)
    steps = np.arange(32.0)
    rows = [random.normal(size=32) * 10.0**power for power in range(-9, 6) for _ in range(2)]
    rows += [
        np.zeros(32),
        np.full(32, -3.0),
        np.where(steps == 31, 127.0, steps - 15.5),
        np.where(steps == 0, -8.0, steps / 2 - 8),
        np.where(steps == 3, 7.0, np.where(steps == 20, -7.0, steps / 10)),
        np.where(steps == 3, -7.0, np.where(steps == 20, 7.0, steps / 10)),
    ]
    return [row.astype(np.float32) for row in rows]


def follows_ocp(block: Block, encoded: NDArray[np.uint8]) -> bool:
    """The package sends MXFP4's ties toward zero, where OCP sends them to even."""
    scale = 2.0 ** (int(encoded[0]) - 127)
    return not np.isin(np.abs(block.astype(np.float64)) / scale, FP4_TIES).any()


def case(block: Block) -> dict[str, list[int]]:
    """The bits of the input, and its bytes in each format."""
    result = {"x": block.view(np.uint32).tolist()}
    for name in ("q8_0", "q4_0", "mxfp4"):
        encoded = quants.quantize(block, GGMLQuantizationType[name.upper()])
        if name != "mxfp4" or follows_ocp(block, encoded):
            result[name] = encoded.tolist()
    return result


def main() -> None:
    """Writes the file beside this script, one block a line."""
    lines = ",\n".join(json.dumps(case(block), separators=(",", ":")) for block in blocks())
    text = f'{{"source":"gguf {version("gguf")}","blocks":[\n{lines}\n]}}\n'
    Path(__file__).with_name("gguf.json").write_text(text)


if __name__ == "__main__":
    main()
