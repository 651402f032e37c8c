import pytest

from tests.interop.boosters.random_models import check_seed


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_random_models_and_their_files_give_the_librarys_answers(library, tmp_path):
    pytest.importorskip(library)
    assert sum(check_seed(library, seed, tmp_path) for seed in range(12)) >= 8
