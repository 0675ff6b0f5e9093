"""Photographs the README's reports. Each picture shows the command that stands above it there.

python docs/make_pictures.py

It needs the `test` extra, and `chromium` on the PATH.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE_PATTERN = re.compile(r'```sh\n(olsreport .*)\n```\n\n<img src="(.*?)"')
WIDTH, MARGIN, COLOURS = 1200, 12, 64
# The part of the page to show, where it is not the first screen.
FIRST_SCREEN, PARTS = "header", {"docs/columns.png": "section:has(> h2:text('What matters'))"}


def main():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, report = browser.new_page(viewport={"width": WIDTH, "height": 768}), Path(directory, "report.html")
        for command, picture in EXAMPLE_PATTERN.findall((ROOT / "README.md").read_text("utf-8")):
            # Status 1 is --fail-on's, and the report is still written.
            run = [sys.executable, "-m", *shlex.split(command, comments=True), "--quiet", "-o", report]
            if subprocess.call(run, cwd=ROOT / "examples") > 1:
                sys.exit(f"This failed: {command}")
            page.goto(report.as_uri())
            box = page.locator(PARTS.get(picture, FIRST_SCREEN)).first.bounding_box()
            box |= {side: box[side] - MARGIN for side in ("x", "y")}
            box |= {size: box[size] + 2 * MARGIN for size in ("width", "height")}
            image = Image.open(io.BytesIO(page.screenshot(clip=box, full_page=True))).convert("RGB")
            image.quantize(COLOURS, Image.Quantize.FASTOCTREE).save(ROOT / picture, optimize=True)


if __name__ == "__main__":
    main()
