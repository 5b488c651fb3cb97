"""Result formats with one file for the whole run. They grow on disk, so memory stays flat."""

import csv
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import ClassVar, TextIO

from detect.outputs.folder import Folder, discard
from detect.outputs.result import Result
from detect.outputs.text import printable


class Table(ABC):
    """Takes results in order. The file appears at `publish`; `close` drops whatever did not."""

    name: ClassVar[str]

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._drafts = ExitStack()
        self._file = self._draft()

    def _draft(self) -> TextIO:
        path = self._folder.draft()
        self._drafts.callback(discard, path)
        return self._drafts.enter_context(open(path, "w+", encoding="utf-8", newline=""))  # noqa: PTH123

    @abstractmethod
    def add(self, result: Result, relative: str) -> None: ...

    def publish(self) -> None:
        self._file.close()
        self._folder.publish(self._file.name, self.name)

    def close(self) -> None:
        with suppress(OSError):  # a full disk, which has been reported
            self._drafts.close()


class Csv(Table):
    name = "detections.csv"

    def __init__(self, folder: Folder, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._writer = csv.writer(self._file)
        self._file.write("source,frame,time,label,class_id,confidence,x1,y1,x2,y2\r\n")

    def add(self, result: Result, relative: str) -> None:
        place = _cell(result.source), result.frame, "" if result.time is None else round(result.time, 6)
        self._writer.writerows(
            [*place, _cell(box["label"]), box["class_id"], box["confidence"], *box["xyxy"]]
            for box in result.boxes
        )


def _cell(text: str) -> str:
    """Spreadsheets would run these as formulas."""
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)


class Coco(Table):
    name = "coco.json"

    def __init__(self, folder: Folder, classes: Sequence[str]) -> None:
        super().__init__(folder)
        self._annotations = self._draft()
        self._images = self._boxes = 0
        categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
        self._file.write(f'{{"info": {{}}, "licenses": [],\n"categories": {json.dumps(categories)},\n')
        self._file.write('"images": [')

    def add(self, result: Result, relative: str) -> None:
        self._images += 1
        image = {"id": self._images, "file_name": relative, "width": result.width, "height": result.height}
        if result.time is not None:
            image |= {"frame": result.frame, "time": round(result.time, 6)}
        self._file.write(("\n" if self._images == 1 else ",\n") + json.dumps(image))
        for box in result.boxes:
            self._boxes += 1
            left, top, right, bottom = box["xyxy"]
            width, height = round(right - left, 2), round(bottom - top, 2)
            annotation = {
                "id": self._boxes,
                "image_id": self._images,
                "category_id": box["class_id"] + 1,
                "bbox": [left, top, width, height],
                "area": round(width * height, 2),
                "iscrowd": 0,
                "score": box["confidence"],
            }
            self._annotations.write(("\n" if self._boxes == 1 else ",\n") + json.dumps(annotation))

    def publish(self) -> None:
        self._file.write('],\n"annotations": [')
        self._annotations.seek(0)
        shutil.copyfileobj(self._annotations, self._file)
        self._file.write("]}\n")
        super().publish()


TABLES: dict[str, type[Coco | Csv]] = {"coco": Coco, "csv": Csv}
