"""`detect models`"""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from detect.cli.console import print_json, print_note, printable, stdout, table
from detect.cli.options import Json
from detect.cli.progress import Bars


def command(
    download: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Fetch this model now, and print its files. Repeatable."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the models that -m takes by name. Each is downloaded when it is first used.

    Downloads go to the folder in DETECT_MODELS_DIR, or else to your cache folder.
    """
    from detect.zoo import named

    if download:
        with Bars() as bars:
            paths = [str(path) for name in download for path in named.download_model(name, bars)]
        if as_json:
            print_json(paths)
        else:
            stdout.print("\n".join(map(printable, paths)), soft_wrap=True)
        return
    models = named.list_models()
    if as_json:
        print_json([asdict(model) for model in models])
        return
    rows = [
        (
            model.name,
            model.family,
            model.classes,
            f"{model.size / 1e6:.1f}" if model.size else "?",
            model.licence,
            "yes" if model.present else "no",
        )
        for model in models
    ]
    stdout.print(table(("Name", "Family", ">Classes", ">MB", "Licence", "Present"), rows))
    print_note(f"Downloads are kept in {named.models_folder()}", "dim")
