#!/usr/bin/env python3
"""Print how well `neon` uses its instructions on a Cortex-A76, counted under QEMU.

Run it from the project's root, on x86-64 Debian. It installs the emulator and the cross compiler.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys

from count import count

# The vector multiplies that each product needs: one takes 4 pairs of f32, or 16 pairs of bytes.
MULTIPLIES = {
    "linear": 48 * 256 * 64 // 4,
    "linear_i8": 48 * 256 * 64 // 16,
    "linear_q4_0": 12 * 256 * 256 // 16,
    "depthwise": 16 * 16 * 64 * 9 // 4,
}
# The vectors of elements in each of the other workloads.
VECTORS = {"swiglu": 8 * 1024 // 4, "softmax": 8 * 1024 // 4}


def build() -> str:
    """The path of the program, compiled for AArch64."""
    command = [".ci/aarch64.sh", "build", "--release", "--no-default-features", "--features", "std"]
    command += ["--bench", "instructions", "--message-format", "json-render-diagnostics"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    messages = (json.loads(line) for line in lines if line.startswith("{"))
    return next(message["executable"] for message in messages if message.get("executable"))


def main() -> None:
    program = build()
    os.environ.setdefault("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu")
    os.environ.setdefault("QEMU_CPU", "cortex-a76")
    for workload in sys.argv[1:] or [*MULTIPLIES, *VECTORS]:
        once, twice = (count("qemu-aarch64", [program, workload, calls]) for calls in "12")
        call = twice - once
        spills = call.pop("spills", 0)
        if workload in MULTIPLIES:
            figure = f"{MULTIPLIES[workload] / call.total():.0%} are the multiplies that the work needs"
        else:
            figure = f"{spills / VECTORS[workload]:.2f} loads and stores on the stack for each vector"
        commonest = ", ".join(f"{name} {times}" for name, times in call.most_common(8))
        print(f"{workload}: {call.total()} instructions; {figure} ({commonest})", flush=True)


if __name__ == "__main__":
    main()
