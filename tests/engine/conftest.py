import pytest


@pytest.fixture(autouse=True)
def the_driver_has_no_complaint(capfd):
    """Oclgrind reports bad accesses and races on stderr, and carries on."""
    yield
    report = capfd.readouterr().err
    assert "Kernel:" not in report and "OCLGRIND" not in report, report[:2000]
