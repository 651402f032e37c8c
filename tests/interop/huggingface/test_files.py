import pytest

from bigops.interop.huggingface.files import cache_file


def test_what_is_made_is_kept_until_a_source_or_the_recipe_changes(tmp_path):
    source, seen = tmp_path / "weights", []
    (tmp_path / "other").touch()

    def make(folder, target):
        seen.append([file.name for file in folder.iterdir()])
        target.write_text((folder / "weights").read_text().upper())

    for content, recipe, made in [("a", "1", 1), ("a", "1", 1), ("b", "1", 2), ("b", "2", 3)]:
        source.write_text(content)
        with cache_file([source], "result", recipe, make) as file:
            assert (file.read_text(), seen) == (content.upper(), [["weights"]] * made)


def test_a_half_made_file_is_not_kept():
    def fail(folder, target):
        target.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), cache_file([], "result", "interrupted", fail):
        pass
    with cache_file(
        [], "result", "interrupted", lambda _, target: target.write_text("whole")
    ) as file:
        assert file.read_text() == "whole"
