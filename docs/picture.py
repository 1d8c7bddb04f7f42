"""Makes the README's picture of a report: `python docs/picture.py`. It needs Pillow and Chromium."""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import rlpe_offline as rlpe

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SIDE_BY_SIDE = """
    body { max-width: 53rem; margin: 0 0 0 1rem; }
    dialog { width: 39rem; box-shadow: -1px 0 var(--line); }
    dialog::backdrop { background: none; }
    #finding { padding-top: 1rem; }
    section { padding-top: 2rem; }
"""

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    report = rlpe.write_report("sample:shop", Path(folder) / "shop.html")
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
    page = browser.new_page(viewport={"width": 1520, "height": 1118})
    page.goto(f"{report.as_uri()}#state=product")
    page.add_style_tag(content=SIDE_BY_SIDE)
    page.wait_for_selector("dialog[open]")
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
picture.quantize(256).save(Path(__file__).with_suffix(".png"), optimize=True)
