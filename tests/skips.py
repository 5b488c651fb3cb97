"""A pytest plugin that fails the run if a test skips for a reason that was not foreseen: -p tests.skips."""

import re

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--may-skip", action="append", default=[], metavar="PATTERN", help="a reason that a test may skip for"
    )


def pytest_sessionfinish(session):
    allowed = session.config.getoption("may_skip")
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in terminal.stats.get("skipped", []):
        _, _, reason = report.longrepr
        if not any(re.search(pattern, reason) for pattern in allowed):
            terminal.write(f"\nUNEXPECTED SKIP {report.nodeid}: {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
