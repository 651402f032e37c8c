from pathlib import Path

from bigops.storage.addresses import find_inside
from bigops.storage.hadoop import Location
from tests.storage.remote import mounted


def test_a_trial_tells_another_name_of_a_folder_from_a_copy_of_it(spark, tmp_path):
    """The mounts are left unresolved, as a store's two schemes would be."""
    same, copy = (f"{mounted(spark, tmp_path / name)}/rows/a" for name in ("store", "copy"))
    for name in "store", "copy":
        Path(tmp_path, name, "rows").mkdir()
    place = Location(spark, str(tmp_path / "store" / "rows"))
    assert find_inside(place, [copy, same], may_write=True) == same
    assert find_inside(place, [copy], may_write=True) is None
    assert [path.name for path in (tmp_path / "store").iterdir()] == ["rows"]
