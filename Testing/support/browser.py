"""Opening a page in headless Chromium."""

import html
import json
import re
import shutil
import subprocess

import pytest

TIMEOUT_S = 120


def evaluate_in_browser(page_path, expression, work_directory):
    """Return the JSON value of a JavaScript ``expression`` of ``page``, the loaded document.

    A page's security policy forbids scripts, so another page evaluates it through a frame. The test
    is skipped if Chromium is not installed.
    """
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("Chromium is not installed")
    driver_path = work_directory / "driver.html"
    driver_path.write_text(
        f'<meta charset="utf-8"><iframe width="900" src="{page_path.as_uri()}"></iframe><pre></pre>'
        "<script>onload = () => { const page = frames[0].document; "
        f"document.querySelector('pre').textContent = JSON.stringify({expression}) }}</script>",
        encoding="utf-8",
    )
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--allow-file-access-from-files",
        f"--user-data-dir={work_directory / 'profile'}",
        "--dump-dom",
    ]
    process = subprocess.run(
        [browser, *options, driver_path.as_uri()],
        capture_output=True,
        check=True,
        timeout=TIMEOUT_S,
    )
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", process.stdout.decode())[1]))
