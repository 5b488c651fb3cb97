"""`detect devices`"""

from detect.cli.console import print_json, print_note, stdout, table
from detect.cli.options import Json

_FACTS = ("index", "name", "platform", "kind", "version", "compute_units", "memory", "default")


def command(as_json: Json = False) -> None:
    """List the OpenCL devices, and say how to reach any that are hidden. Choose one with --device."""
    from detect.runtime.discovery import choose_device, list_devices, setup_hints

    devices = list_devices() or [choose_device()]  # which then says what to install
    if as_json:
        print_json([{fact: getattr(device, fact) for fact in _FACTS} for device in devices])
    else:
        rows = []
        for device in devices:
            number = f"* {device.index}" if device.default else device.index
            memory, driver = f"{device.memory / 2**30:.1f}", f"{device.platform} {device.version}"
            rows.append((number, device.name, device.kind, device.compute_units, memory, driver))
        stdout.print(table((">#", "Device", "Kind", ">Units", ">GiB", "Driver"), rows))
        print_note("* is the default. --device takes a number, gpu, cpu, or part of a name.", "dim")
    for hint in setup_hints():
        print_note(hint, "yellow")
