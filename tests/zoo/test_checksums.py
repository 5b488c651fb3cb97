import hashlib
import os
import time
import zlib

import pytest

from detect import checksums
from detect.zoo import manifest

DATA = bytes(range(256)) * 8192


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "weights").write_bytes(DATA)
    return path


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(checksums, "SETTLE_SECONDS", -1)


def recall(file, otherwise):
    return checksums.remembered("test", [file], lambda: otherwise)


def test_checksums_are_the_standard_ones_from_the_cache_too(file, settled):
    for _ in range(2):
        assert checksums.digest(file, "sha256") == hashlib.sha256(DATA).hexdigest()
        assert checksums.digest(file, "sha1") == hashlib.sha1(DATA).hexdigest()
        assert checksums.crc32([file, file]) == f"{zlib.crc32(DATA + DATA):08x}"


def test_an_untouched_file_is_read_once(file, settled):
    assert recall(file, "first") == recall(file, "second") == "first"


def test_a_file_that_has_just_changed_is_not_remembered(file):
    assert (recall(file, "first"), recall(file, "second")) == ("first", "second")


def test_a_change_that_keeps_the_size_and_the_modification_time_is_seen(file, settled):
    before = file.stat()
    checksums.crc32([file])
    time.sleep(0.02)  # a tick of the file system's clock
    file.write_bytes(DATA[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert checksums.crc32([file]) == f"{zlib.crc32(DATA[::-1]):08x}"


@pytest.mark.parametrize("damage", [lambda text: text[:20], lambda text: b"x" + text[1:], lambda _: b"\xff"])
def test_a_damaged_record_is_made_again(file, settled, models_folder, damage):
    recall(file, "first")
    (record,) = (models_folder.parent / "cache/checksums").iterdir()
    record.write_bytes(damage(record.read_bytes()))
    assert recall(file, "second") == recall(file, "third") == "second"


def test_files_that_share_a_slot_keep_their_own_checksums(file, settled, monkeypatch):
    monkeypatch.setattr(checksums, "SLOTS", 1)
    (other := file.with_name("other")).write_bytes(DATA)
    assert [recall(file, "a"), recall(other, "b"), recall(file, "c")] == ["a", "b", "c"]


def test_no_cache_is_needed(file, settled, models_folder):
    (models_folder.parent / "cache").write_text("not a folder")
    assert (recall(file, "first"), recall(file, "second")) == ("first", "second")


def test_weights_to_recognise_pass_the_quick_test_of_size():
    text = manifest.packaged("manifest.toml").read_text("utf-8")
    for entry in manifest.entries().values():
        if (entry.config or entry.correction) and entry.checksum:
            assert f"size = {entry.size}\n" in text
