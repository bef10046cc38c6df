import json

import numpy as np
import pytest

from models.library import Library
from models.softsensor.stored import live_models, save_model
from tests.models.softsensor.swept import swept_model


@pytest.fixture
def library(prognosd, tmp_path):
    """Runs an action on a library of three versions, and returns the objects that it prints."""
    for parent in (None, 1, 2):
        save_model(Library(tmp_path / "a"), swept_model(), "test", {"rows": 10}, {"mae": 1.25}, parent)

    def run(*words, folder="a"):
        status, out, err = prognosd("library", *words, "--library", tmp_path / folder, "--json")
        assert status == 0, err
        return [json.loads(line) for line in out.splitlines()]

    return run


def test_list_and_show_follow_rollback_and_pin(library):
    def marked(key):
        return [row["version"] for row in library("list") if row[key]]

    assert (marked("live"), marked("commissioning")) == ([3], [1])
    library("rollback")
    assert marked("live") == [2]
    library("pin", 1)
    assert marked("live") == marked("pinned") == [1]
    assert library("unpin") == [{"version": 1, "live_version": 1, "pinned": False}]
    (shown,) = library("show", 3)
    assert (shown["parent"], shown["span"], shown["scores"]) == (2, {"rows": 10}, {"mae": 1.25})


def test_an_exported_model_predicts_the_same_elsewhere(library, tmp_path):
    library("export", tmp_path / "model.zip")
    library("import", tmp_path / "model.zip", folder="b")
    x = swept_model().memory[:, :5]
    assert (live_models(Library(tmp_path / "b"))[0].predict(x) == swept_model().predict(x)).all()


@pytest.mark.parametrize("kind", ["ozone", "battery", "other"])
def test_a_whole_file_that_holds_no_usable_model_is_not_imported(prognosd, tmp_path, kind):
    source = Library(tmp_path / "a")
    source.save(kind, {"first": np.ones(3)}, {}, reason="")
    source.export_file(tmp_path / "model.zip")
    status, _, err = prognosd("library", "import", tmp_path / "model.zip", "--library", tmp_path / "b")
    assert (status, err.count("\n")) == (2, 1)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(("words", "cause"), [("show 9", "no version 9"), ("pin 0", "no version 0")])
def test_a_missing_version_is_named(prognosd, library, tmp_path, words, cause):
    status, _, err = prognosd("library", *words.split(), "--library", tmp_path / "a")
    assert status == 2
    assert cause in err
