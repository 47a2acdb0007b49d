#!/usr/bin/env python3
"""Draw docs/performance.svg from the first table of docs/performance.md."""

from __future__ import annotations

import math
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, AXIS, OCTAVE, ROW = 10, 330, 80, 20
FONT = 'font-family="sans-serif" font-size="12"'


def speed_ups(page: str) -> list[tuple[str, float]]:
    """Each workload with the ratio in the column headed `Speed-up`, the greatest first."""
    table = next(block for block in page.split("\n\n") if block.startswith("| Workload"))
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    column = header.index("Speed-up")
    return sorted(((row[1].strip("`"), float(row[column])) for row in rows), key=lambda r: -r[1])


def bar(row: int, name: str, ratio: float) -> str:
    top, length = ROW * (row + 2), OCTAVE * math.log2(ratio)
    colour = "#2a7ab0" if ratio >= 1 else "#c8553d"
    return (
        f'<text x="{LEFT}" y="{top + 12}">{name}</text>'
        f'<rect x="{AXIS + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}" '
        f'height="{ROW - 5}" fill="{colour}"/>'
        f'<text x="{AXIS + max(length, 0) + 5:.0f}" y="{top + 12}">{ratio:.2f}</text>'
    )


def main() -> None:
    rows = speed_ups((DOCS / "performance.md").read_text(encoding="utf-8"))
    width, height = AXIS + round(OCTAVE * math.log2(rows[0][1])) + 60, ROW * (len(rows) + 3)
    title = "The fastest peer's time over kernelsmith's (log scale)"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="{ROW}" font-weight="bold">{title}</text>',
        *(bar(row, name, ratio) for row, (name, ratio) in enumerate(rows)),
        f'<path d="M{AXIS} {2 * ROW - 5}V{height - ROW}" stroke="black"/>',
        "</svg>\n",
    ]
    (DOCS / "performance.svg").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
