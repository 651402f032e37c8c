import stat
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import bigops as bo
from bigops import storage
from bigops.storage.hadoop import Location
from tests.storage.remote import mounted


@pytest.fixture
def store(spark, tmp_path, monkeypatch):
    """The URI of the folder store, in an otherwise empty working folder."""
    monkeypatch.chdir(tmp_path)
    return mounted(spark, tmp_path / "store")


def put(path, text):
    with storage.replace_file(path) as scratch:
        scratch.write_text(text)


def files(folder="."):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".crc")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


def test_a_file_is_written_replaced_and_fetched_at_a_uri(store):
    path = storage.join_path(store, "new folder/a [1].txt")
    assert not storage.exists(path)
    for text in "first", "second":
        put(path, text)
    assert files() == {"store/new folder/a [1].txt": "second"}
    assert storage.exists(path) and not storage.is_folder(path) and storage.is_folder(store)
    with storage.fetch_local(path) as file, storage.fetch_local(f"{store}/new folder/") as folder:
        assert (file.name, file.read_text()) == ("a [1].txt", "second")
        assert [entry.name for entry in folder.iterdir()] == ["a [1].txt"]
    assert not file.exists() and not folder.exists()


def test_only_the_files_that_a_file_names_in_its_own_folder_come_with_it(store):
    for name in "m/parts/b", "m/other", "outside":
        put(f"{store}/{name}", "data")
    put(f"{store}/m/a", names := "parts/b ../outside gone")
    with storage.fetch_local(f"{store}/m/a", lambda file: file.read_text().split()) as file:
        assert files(file.parent) == {"a": names, "parts/b": "data"}
        assert not (file.parents[1] / "outside").exists()


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_private_file_stays_private_and_so_is_one_written_beside_it(store, is_remote):
    folder = store if is_remote else "store"
    put(f"{folder}/a", "earlier")
    Path("store/a").chmod(0o640)
    put(f"{folder}/a", "new")
    with storage.replace_file(f"{folder}/b", permissions_of=f"{folder}/a") as scratch:
        scratch.write_text("weights")
        assert any(not path.stat().st_mode & 0o077 for path in (scratch, scratch.parent))
    assert [stat.S_IMODE(Path("store", name).stat().st_mode) for name in "ab"] == [0o640, 0o640]


def test_an_escape_in_a_uri_is_decoded_unless_a_folder_has_that_name(store):
    for name in "a b", "c%20d":
        Path("store", name).mkdir()
    for number, root in enumerate([store, Path("store").resolve().as_uri()]):
        put(f"{root}/a%20b/{number}", "")
        put(f"{root}/c%20d/{number}", "")
    assert set(files("store")) == {"a b/0", "a b/1", "c%20d/0", "c%20d/1"}


def test_an_error_names_the_uri_and_not_its_copy(store):
    put(path := f"{store}/a", "")
    with pytest.raises(bo.ModelError, match=f"^{path} is bad$"), storage.fetch_local(path) as file:
        raise bo.ModelError(f"{file} is bad")


def test_a_failed_write_leaves_the_earlier_file(store):
    put(path := f"{store}/a", "earlier")
    with pytest.raises(KeyError), storage.replace_file(path) as scratch:
        scratch.write_text("half")
        raise KeyError
    assert files() == {"store/a": "earlier"}


def test_a_rename_that_fails_loses_neither_file(store, monkeypatch):
    put(path := f"{store}/a", "earlier")
    move = Location.move
    monkeypatch.setattr(Location, "move", lambda self, to: self.name != "new" and move(self, to))
    with pytest.raises(bo.ModelError, match=r"The new result is whole, at viewfs.*/new\."):
        put(path, "new")
    assert files()["store/a"] == "earlier" and sorted(files().values()) == ["earlier", "new"]


def test_no_rename_lands_on_a_file_that_exists(store, monkeypatch):
    """S3A raises there."""
    put(path := f"{store}/a", "earlier")
    move, found = Location.move, []
    monkeypatch.setattr(Location, "move", lambda a, b: found.append(b.exists()) or move(a, b))
    put(path, "new")
    assert found == [False, False] and files() == {"store/a": "new"}


def test_what_cannot_be_reached_is_refused(store):
    put(f"{store}/folder/a", "kept")
    with pytest.raises(bo.ModelError, match="it is a folder"):
        put(f"{store}/folder", "")
    with pytest.raises(bo.ModelError, match=r"nosuch:///a: .*No FileSystem.*connector"):
        put("nosuch:///a", "")
    with pytest.raises(bo.ModelError, match="Pass a string"):
        put(Path(store, "a"), "")
    with pytest.raises(bo.ModelError, match="no such file"), storage.fetch_local(f"{store}/gone"):
        pass
    assert files() == {"store/folder/a": "kept"}


def test_without_a_session_only_the_drivers_own_disk_is_reached(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SparkSession, "getActiveSession", lambda: None)
    monkeypatch.setattr(SparkSession, "_instantiatedSession", None)
    with pytest.raises(bo.ModelError, match="no session is running"):
        put("nosuch://store/a", "")
    for name, prefix in zip("abc", ("file:", "file://", "file://localhost"), strict=True):
        put(f"{prefix}{tmp_path}/{name}", name)
    assert files() == {"a": "a", "b": "b", "c": "c"}
