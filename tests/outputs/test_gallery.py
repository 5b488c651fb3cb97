import json
import re
import shutil
import subprocess

import pytest

from detect import Job
from tests.samples import RedDetector, photo, scene

SCRIPT = """<script>addEventListener("load", () => {
  const titles = () => [...document.querySelectorAll(".card p:first-of-type")].map(p => p.textContent);
  const look = () => [count.textContent, titles()];
  const seen = [[...document.images].map(image => image.naturalWidth), look()];
  const steps = [[select, "selectedIndex", 3], [slider, "value", 0.95], [select, "selectedIndex", 2]];
  for (const [control, key, value] of steps) {
    control[key] = value;
    control.dispatchEvent(new Event("input"));
    seen.push(look());
  }
  document.title = "seen:" + encodeURIComponent(JSON.stringify(seen));
})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_filters_and_names_stay_text(tmp_path, monkeypatch):
    from urllib.parse import unquote

    monkeypatch.chdir(tmp_path)
    odd = 'a <img src=x onerror=alert(1)> #%20"<!--<script>.png'
    photo(tmp_path / odd)
    photo(tmp_path / "none.png", scene(640, 480, None))
    list(Job([odd, "none.png"], "out", save=["html"]).run(RedDetector(("blue", "</script>"))))
    page = tmp_path / "out/test.html"
    page.write_text((tmp_path / "out/index.html").read_text("utf-8") + SCRIPT, "utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking"]
    words = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=50).stdout
    assert json.loads(unquote(re.search(r"<title>seen:(.*?)<", dom)[1])) == [
        [128, 320],
        ["2 photos, 1 object", [odd, "none.png"]],
        ["1 photo, 1 object", [odd]],
        ["0 photos, 0 objects", []],
        ["2 photos, 0 objects", [odd, "none.png"]],
    ]
