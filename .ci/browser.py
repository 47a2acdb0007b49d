"""Serves the browser example on loopback, and checks its verdict in headless Chromium.

Usage: browser.py FOLDER [SCREENSHOT]
"""

import shutil
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from playwright.sync_api import expect, sync_playwright


def main() -> None:
    handler = partial(SimpleHTTPRequestHandler, directory=sys.argv[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"]).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        expect(page.get_by_role("status")).to_have_text("The checksums are equal.", timeout=60_000)
        expect(page.locator("#own-name")).to_contain_text("simd128")
        print(page.locator("table").inner_text())
        if len(sys.argv) > 2:
            page.screenshot(path=sys.argv[2])


if __name__ == "__main__":
    main()
