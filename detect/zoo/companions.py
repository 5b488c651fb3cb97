"""Finding a model's other files: those with its stem, else the only one of their kind beside it."""

from pathlib import Path

from detect.errors import ModelError
from detect.formats.files import Format, has_suffix


def network_for(weights: Path, format: Format) -> Path:
    found = _beside(weights, format.network_suffixes)
    if len(found) != 1:
        raise ModelError(
            f"{weights} needs its network file, and {_what_is_there(found, format.network_suffixes)}. "
            "Give it with --network."
        )
    return found[0]


def weights_for(network: Path, format: Format, *, required: bool) -> Path | None:
    found = _beside(network, format.weights_suffixes)
    if len(found) == 1 and _share_stem(found[0], network):
        return found[0]
    found = [file for file in found if not has_suffix(file, (".npz",))]  # which may hold anything
    if required and len(found) != 1:
        raise ModelError(
            f"{network} is a network without weights, and {_what_is_there(found, format.weights_suffixes)}. "
            "Give the weights file as the model, and this one with --network."
        )
    # Weights that may be another network's must not stop a run that can do without them.
    is_sure = len(found) == 1 and _beside(found[0], format.network_suffixes) == [network]
    return found[0] if required or is_sure else None


def names_for(*files: Path, required: bool) -> tuple[Path | None, bool]:
    """The names file beside the first file that has one, and whether only its place speaks for it."""
    candidates = [(file, _beside(file, (".names",))) for file in files]
    for file, found in candidates:
        if found and _share_stem(found[0], file):
            return found[0], False
    for file, found in candidates:
        if len(found) > 1 and required:
            raise ModelError(
                f"{file} has no names file of its own, and {_what_is_there(found, ('.names',))}. "
                "Choose one with --names."
            )
        if len(found) == 1:
            return found[0], True
    return None, False


def _beside(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files of a kind in the same folder, or just the one with the same stem."""
    found = sorted(
        file
        for file in path.parent.iterdir()
        if has_suffix(file, suffixes) and not file.name.startswith(".") and file.is_file()
    )
    by_preference = [file for suffix in suffixes for file in found if has_suffix(file, (suffix,))]
    return [file for file in by_preference if _share_stem(file, path)][:1] or found


def _share_stem(first: Path, second: Path) -> bool:
    # Browsers add .txt to a prototxt that they save.
    return len({Path(file.name.lower().removesuffix(".txt")).stem for file in (first, second)}) == 1


def _what_is_there(found: list[Path], suffixes: tuple[str, ...]) -> str:
    if not found:
        return f"there is no {suffixes[0]} file beside it"
    return f"there are {len(found)} beside it, such as {found[0].name} and {found[1].name}"
