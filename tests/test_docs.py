"""The manual's examples work, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack

import pytest

from tests.commands import cli
from tests.conftest import ROOT
from tests.stand_ins import stand_in

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CALLS_DETECT = re.compile(r"(^|\| )detect ")
NEEDS_A_SHELL = re.compile(r"[|<>*$]")


def blocks(language):
    """By an id that names the page."""
    fence = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return {
        f"{page.name}-{number}": block
        for page in PAGES
        for number, block in enumerate(fence.findall(page.read_text()))
    }


def detect_lines(block):
    """.ci/run runs the README's lines that install."""
    lines = block.replace("\\\n", "").splitlines()
    return [re.sub(r"\s+#.*", "", line) for line in lines if CALLS_DETECT.search(line)]


PYTHON = blocks("python")
SHELL = {name: lines for name, block in blocks("sh").items() if (lines := detect_lines(block))}


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.parametrize("code", PYTHON.values(), ids=PYTHON)
def test_python(code):
    for name in re.findall(r'"([\w./-]+)"', code):
        code = code.replace(f'"{name}"', f'"{stand_in(name)}"')
    exec(code, {})


@pytest.mark.parametrize("lines", SHELL.values(), ids=SHELL)
def test_shell(lines):
    """A block's lines run in order, so that one may read what another wrote."""
    for line in lines:
        if NEEDS_A_SHELL.search(line):
            script = " ".join(map(stand_in, line.split()))
            done = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True)
            status, errors = done.returncode, done.stderr
        else:
            status, _, errors = run_in_this_process(shlex.split(line)[1:])
        assert status == 0, f"{line}\n{errors}"


def run_in_this_process(words):
    words = [stand_in(word) for word in words]
    if words[0] == "bench":
        words += ["--seconds", "0"]
    with ExitStack() as stack:
        if "--scheduler" in words:
            words[words.index("--scheduler") + 1] = stack.enter_context(local_cluster()).scheduler_address
        return cli(*words)


def local_cluster():
    from distributed import LocalCluster

    return LocalCluster(
        host="127.0.0.1",
        n_workers=1,
        threads_per_worker=1,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
