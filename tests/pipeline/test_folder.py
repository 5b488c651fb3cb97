"""Many runs into one output folder."""

import csv
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from detect import DetectError, Job
from detect.evaluation import evaluate_saved, read_dataset
from detect.outputs.record import Record
from tests.samples import RedDetector, files, photo, scene, shown, video

OUT = Path("detections")
ALL = ["coco", "csv", "yolo", "crops"]


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for left, day in enumerate(("monday", "tuesday")):
        for name in ("IMG_0001.bmp", f"{day}.png"):
            photo(tmp_path / day / name, scene(box=[10 * left, 32, 64, 64]))
            os.utime(tmp_path / day / name, (1, 1))


def run(sources, output=None, detector=None, **options):
    return list(Job(sources, output, **options).run(detector or RedDetector()))


def rows(folder=OUT):
    return list(csv.DictReader((folder / "detections.csv").read_text().splitlines()))


def test_a_second_folder_with_the_same_names_is_added():
    run("monday", save=ALL)
    monday = {name: data for name, data in files(OUT).items() if "IMG" in name}
    run("tuesday", save=ALL)
    assert monday.items() < files(OUT).items()
    assert [(row["source"], row["x1"]) for row in rows() if "IMG" in row["source"]] == [
        ("monday/IMG_0001.bmp", "0.0"),
        ("tuesday/IMG_0001.bmp", "10.0"),
    ]
    assert len({one["file_name"] for one in json.loads((OUT / "coco.json").read_text())["images"]}) == 4
    assert len(shown(OUT / "labels")) == len(shown(OUT / "crops")) == 4


def test_two_runs_at_once_both_reach_the_tables():
    with ThreadPoolExecutor() as threads:
        list(
            threads.map(
                lambda day: run(day, detector=RedDetector(delay=0.05), save=ALL), ["monday", "tuesday"]
            )
        )
    assert len(rows()) == len(shown(OUT / "labels")) == 4


def test_class_numbers_keep_their_meaning():
    run("monday", save=["yolo"])
    before, other = files(OUT), RedDetector(("bird", "sheep"))
    with pytest.raises(DetectError, match="Choose another output folder"):
        run("tuesday", detector=other, save=["yolo"])
    assert files(OUT) == before
    run("monday", detector=other, save=["yolo"])
    assert (OUT / "classes.txt").read_text() == "bird\nsheep\n"


def test_a_persons_files_stay():
    run("monday", save=ALL)
    mine = [OUT / "monday.png", OUT / "crops/monday/2024-05-01-mine.jpg", OUT / "labels/monday.txt"]
    for path in mine:
        path.write_text("mine")
    job = Job("monday", save=ALL)
    list(job.run(RedDetector()))
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert job.kept == ["labels/monday.txt"] and (OUT / "monday-2.png").exists()


def test_an_edited_table_stops_the_run():
    run("monday", save=ALL)
    (OUT / "coco.json").write_text("corrected")
    before = files(OUT)
    with pytest.raises(DetectError, match="has been edited"):
        run("tuesday", save=ALL)
    assert files(OUT) == before


def test_a_rerun_replaces_all_of_a_clips_outputs():
    run(video("v.mp4"), save=ALL)
    run("v.mp4", save=["yolo"], stride=5)
    assert shown(OUT / "labels") == ["v/000000.txt", "v/000005.txt", "v/000010.txt"]
    assert not shown(OUT / "crops")
    assert [row["frame"] for row in rows()] == ["0", "5", "10"]


def test_resume_tells_apart_files_of_one_name_size_and_time():
    run("monday/IMG_0001.bmp")
    (result,) = run("tuesday/IMG_0001.bmp", resume=True)
    assert result.detections.xyxy[0, 0] == 10


@pytest.mark.parametrize("change", ["another photo", "copied output", "copied everything", "another input"])
def test_resume_does_nothing_twice(change, monkeypatch):
    run("monday", save=ALL)
    sources, output, detector = ["monday"], OUT, RedDetector()
    if change == "another photo":
        run("tuesday/tuesday.png")
    elif change == "copied output":
        output = shutil.copytree(OUT, "copy", symlinks=True, copy_function=shutil.copy)
    elif change == "copied everything":
        for folder in ("monday", OUT):
            shutil.copytree(folder, Path("copy", folder), symlinks=True, copy_function=shutil.copy)
        monkeypatch.chdir("copy")
    else:
        sources.append("tuesday")
    assert len(run(sources, output, detector, save=ALL, resume=True)) == 2 * len(sources)
    assert detector.calls == 2 * (change == "another input")
    assert len(rows(Path(output))) == 2 * len(sources) + (change == "another photo")


@pytest.mark.parametrize("conf", [0.2, 0.95])
def test_a_new_format_or_a_higher_threshold_comes_from_the_record(conf):
    video("monday/v.mp4")
    run("monday", detector=RedDetector(conf=0.2))
    results = run("monday", detector=(detector := RedDetector(conf=conf)), save=ALL, resume=True)
    fresh = run("monday", "fresh", RedDetector(conf=conf), save=ALL)
    assert detector.calls == 0
    assert [result.as_json() for result in results] == [result.as_json() for result in fresh]
    assert files(OUT) == files(Path("fresh"))


@pytest.mark.parametrize("labels", ["", "data.yaml", "coco.json"])
def test_saved_data_sets_hold_the_clean_photos(labels):
    run("monday", save=ALL)
    dataset = read_dataset(OUT / labels)
    assert sorted(Path(one.path).resolve() for one in dataset.photos) == sorted(Path.cwd().glob("monday/*"))
    assert evaluate_saved(OUT / "coco.json", dataset).map == pytest.approx(100)


def released_folder():
    """As release 0.1.0 leaves it after `detect monday --save yolo,csv`, killed before the second photo."""
    (OUT / "labels").mkdir(parents=True)
    shutil.copy("monday/IMG_0001.bmp", OUT)
    texts = {
        "labels/IMG_0001.txt": "1 0.25 0.5 0.5 0.333333\n",
        "classes.txt": "blue\nred\n",
        ".detect-stamp": "",
    }
    for name, text in texts.items():
        (OUT / name).write_text(text)
        os.utime(OUT / name, (5, 5))
    box = {"label": "red", "class_id": 1, "confidence": 0.77, "xyxy": [0.0, 32.0, 64.0, 64.0]}
    settings = {
        "conf": 0.25,
        "names": ["blue", "red"],
        "stride": 1,
        "save": ["csv", "yolo"],
        "annotate": True,
    }
    lines = {
        ".detect-files": [{"version": 1}, "IMG_0001.bmp", "labels/IMG_0001.txt", "monday.png", "classes.txt"],
        ".detect-run.jsonl": [
            {"version": 1, "settings": settings},
            {"source": "monday/IMG_0001.bmp", "frame": 0, "width": 128, "height": 96, "detections": [box]},
            {"finished": ["IMG_0001.bmp", "IMG_0001", (OUT / "IMG_0001.bmp").stat().st_size, 10**9]},
        ],
    }
    for name, items in lines.items():
        (OUT / name).write_text("".join(json.dumps(item) + "\n" for item in items))


def test_a_released_folder_resumes():
    released_folder()
    run("monday", detector=(detector := RedDetector(conf=0.25)), save=["yolo", "csv"], resume=True)
    assert detector.calls == 1
    assert [row["confidence"] for row in rows()] == ["0.77", "0.9"]
    assert shown(OUT / "labels") == ["IMG_0001.txt", "monday.txt"]
    assert not (OUT / ".detect-files").exists()


def test_a_released_folder_keeps_its_results_and_its_edits():
    released_folder()
    (OUT / "labels/IMG_0001.txt").write_text("corrected")
    run("tuesday", save=["yolo", "csv"])
    assert rows()[0]["confidence"] == "0.77" and len(rows()) == 3
    run("monday", save=["yolo", "csv"])
    assert (OUT / "labels/IMG_0001.txt").read_text() == "corrected"


class Killed(BaseException):
    """Passes every handler, and the patches then let nothing more reach the disk."""


def run_until_killed(monkeypatch, moves, job, detector):
    left, replace, query = [moves], os.replace, Record.query

    def guarded(function, cost):
        def call(*arguments):
            left[0] -= cost
            if left[0] < 0:
                raise Killed
            return function(*arguments)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", guarded(replace, 1))
        patch.setattr(Record, "query", guarded(query, 0.1))
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        try:
            list(job.run(detector))
        except Killed:
            return False
    return True


@pytest.mark.parametrize("seed", range(int(os.environ.get("DETECT_TEST_SEEDS", 6))))
def test_any_sequence_of_runs_edits_and_kills_keeps_the_rules(monkeypatch, seed):
    rng = random.Random(seed)
    video("monday/v.mp4", [0, 0.04, 0.08])
    inputs = sorted(str(path) for path in Path().glob("*day/*"))
    mine, finished = {}, {}
    """A person's files; and for each source whose latest run ended, its label and its files."""
    for _ in range(25):
        written = [OUT / name for name in shown(OUT) if not (OUT / name).is_symlink()]
        if written and rng.random() < 0.25:
            path = rng.choice(written)
            path = path if rng.random() < 0.7 else path.with_stem(f"{rng.randrange(9)}-red")
            path.write_bytes(mine.setdefault(path, rng.randbytes(20)))
            continue
        sources, label = rng.sample(inputs, rng.randint(1, 3)), rng.choice(["red", "red", "red", "pink"])
        save = rng.sample(ALL, rng.randint(0, 4))
        job = Job(sources, save=save, resume=rng.random() < 0.4)
        others = {
            name: data for source in finished.keys() - sources for name, data in finished[source][1].items()
        }
        try:
            has_ended = run_until_killed(
                monkeypatch, rng.choice([1e9, 1e9, rng.uniform(0, 25)]), job, RedDetector(("blue", label))
            )
        except DetectError:
            has_ended, sources = False, []
        now = files(OUT)
        assert all(path.read_bytes() == data for path, data in mine.items())
        assert all(now.get(name) == data for name, data in others.items() if OUT / name not in mine)
        finished = {source: facts for source, facts in finished.items() if source not in sources}
        if not has_ended:
            continue
        record = Record(str(OUT.absolute()))
        for source in sources:
            names = [file.name for file in record.files(record.entry(str(Path(source).absolute())).id)]
            finished[source] = label, {name: now[name] for name in names if name in now}
        record.close()
        if "csv" in save:
            assert {(source, facts[0]) for source, facts in finished.items()} <= {
                (r["source"], r["label"]) for r in rows()
            }
        labelled = {
            facts[0] for facts in finished.values() if any(name.startswith("labels/") for name in facts[1])
        }
        if labelled and OUT / "classes.txt" not in mine:
            assert labelled == {(OUT / "classes.txt").read_text().split()[1]}


@pytest.mark.parametrize("first", [None, scene(box=None)], ids=["a box", "no box"])
def test_tables_that_were_extended_equal_those_written_whole(first):
    """Only the new photos' results are read, so that adding to a large folder is quick."""
    save, tables = ["csv", "coco", "yolo"], ["detections.csv", "coco.json", "train.txt"]
    photos = [photo(Path(f"in/{number}.png"), None if number else first) for number in range(4)]
    list(Job(photos, "whole", save=save).run(RedDetector()))
    for part in (photos[:1], photos[1:3], photos[3:]):
        list(Job(part, "parts", save=save).run(RedDetector()))
    assert [files(Path("parts"))[name] for name in tables] == [files(Path("whole"))[name] for name in tables]
    photo(photos[1], scene(box=None))
    for folder, sources in (("whole", photos), ("parts", photos[1:2])):
        list(Job(sources, folder, save=save).run(RedDetector()))
    assert [files(Path("parts"))[name] for name in tables] == [files(Path("whole"))[name] for name in tables]
