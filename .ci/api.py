"""List a crate's public API, a signature a line, from the pages that rustdoc wrote for it."""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEAD = """\
# The public API of kernelsmith, with all features. To update this file:
#   cargo doc --workspace --all-features --no-deps && python3 .ci/api.py target/doc/kernelsmith > docs/api.txt"""
SIGNATURE = re.compile(r'<(pre|h3|h4) class="(?:rust item-decl|code-header)">(.*?)</\1>', re.DOTALL)
# What follows from the rest, or comes and goes with the version of Rust.
BORROWED_SECTIONS = re.compile(r'<h2 id="(?:deref-methods|blanket-impl).*?(?=<h2 id=|\Z)', re.DOTALL)
INCIDENTAL = re.compile(r" !?(Freeze|StructuralPartialEq|UnsafeUnpin|Unpin|(Ref)?UnwindSafe|Layout) for |^impl<T: VariantOf<")


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>", "", markup).replace("div>", "div> ").replace("<div", " <div")
    words = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).replace("ⓘ", "").split())
    return words.replace("( ", "(").replace(", )", ")").rstrip(",")


def signatures(page: str) -> Iterator[str]:
    for tag, markup in SIGNATURE.findall(BORROWED_SECTIONS.sub("", page)):
        line = text(markup)
        if tag != "h4" and not INCIDENTAL.search(line):
            yield f"  {line}"
        elif line.startswith(("pub ", "type ")):
            yield f"    {line}"


def main() -> None:
    root = Path(sys.argv[1])
    items = re.findall(r'<li><a href="([^"#]+\.html)">([^<]+)</a>', (root / "all.html").read_text("utf-8"))
    if not items:
        sys.exit(f"{root} lists no items")
    print(HEAD)
    for link, name in sorted(items, key=lambda item: ("::" in item[1], item[1])):
        if name in ("bf16", "f16"):
            print(name, "  re-exported from half 2", sep="\n")
        else:
            # The page of a re-exported item lacks parts of `impl Trait` results.
            source = root.with_name("kernelsmith_runtime") / link
            page = source if source.exists() else root / link
            print(name, *signatures(page.read_text("utf-8")), sep="\n")


if __name__ == "__main__":
    main()
