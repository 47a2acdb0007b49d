"""Runs the examples and the manual of a release against today's library, outside the workspace.

Usage: released.py COMMIT < what `cargo test --no-run --message-format json` prints

They are compiled by hand against the libraries that cargo has built, which saves building those again.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARIES = "kernelsmith", "libm", "memmap2", "ndarray", "rayon_core", "safetensors", "serde_json"
FEATURES = "std", "alloc", "rayon", "ndarray-0_17", "all-ops"


def compiler_flags() -> list[str]:
    built = {}
    for message in map(json.loads, sys.stdin):
        if message["reason"] == "compiler-artifact" and message["target"]["name"] in LIBRARIES:
            rlibs = [path for path in message["filenames"] if path.endswith(".rlib")]
            if rlibs and (message["target"]["name"] not in built or message["profile"]["opt_level"] != "0"):
                built[message["target"]["name"]] = rlibs[0]
    flags = ["--edition=2024", "-Copt-level=1", f"-Ldependency={Path(built['libm']).parent}"]
    return flags + [f"--extern={name}={built[name]}" for name in LIBRARIES] + [f'--cfg=feature="{name}"' for name in FEATURES]


def main() -> None:
    flags, archive = compiler_flags(), subprocess.check_output(["git", "archive", sys.argv[1]])
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"CARGO_MANIFEST_DIR": folder}

        def run(*command: str) -> None:
            subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, check=True)

        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        for example, *arguments in ["quantize_model"], ["network"], ["replay", "--list-backends"]:
            run("rustc", *flags, "--cap-lints=allow", f"examples/{example}.rs", "-o", "program")
            run("./program", *arguments)
        # It runs only on a model's file.
        run("rustc", *flags, "--cap-lints=allow", "--emit=metadata", "examples/feed_forward.rs")
        pages = [Path(folder, "README.md"), *sorted(Path(folder, "docs").glob("*.md"))]
        Path(folder, "manual.rs").write_text("".join(f'#[doc = include_str!("{page}")] mod {page.stem.lower()} {{}}\n' for page in pages))
        run("rustdoc", *flags, "--test", "manual.rs")


if __name__ == "__main__":
    main()
