"""The manual's examples work, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest

from tests.commands import cli
from tests.conftest import ROOT
from tests.samples import video

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
AT_HAND = {"photo.jpg", "photos/", "clip.mp4", "examples/astronaut.jpg", "models", "devices"}


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
        )
    ]


def commands():
    lines = (line for block in blocks("sh") for line in re.split(r"\n| && ", block.values[0]))
    return sorted(
        {tuple(shlex.split(line, comments=True)[1:]) for line in lines if line.startswith("detect ")}
    )


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "photos"):
        shutil.copytree(ROOT / "examples", folder)
    shutil.copy("examples/cat.jpg", "photo.jpg")


@pytest.mark.parametrize("code", blocks("python"))
def test_python(code):
    exec(code, {})


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_command(words):
    """One that needs the reader's own model, camera or data set has its options checked."""
    if "clip.mp4" in words:
        video("clip.mp4")
    runs = words[0] in AT_HAND and not {"-m", "--download"} & set(words)
    status, _, errors = cli(*words, *([] if runs else ["--help"]))
    assert status == 0, errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
