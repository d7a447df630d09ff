import re
import shutil

import pytest

from amdprog.errors import InputError
from amdprog.outputs import RECORD, Outputs

MEASURE = Outputs("measure")
TABLES = ["index.html", "tables/*.csv"]


def write(path, text, outputs=MEASURE):
    outputs.check_file(path, path.suffix)
    with outputs.file(path) as scratch:
        scratch.write_text(text)


def write_folder(folder, files, outputs=MEASURE):
    outputs.check_folder(folder, TABLES)
    with outputs.folder(folder, stale=[*TABLES, "*_predictions.csv"]) as scratch:
        for name, text in files.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_an_unedited_output_is_replaced_also_after_its_folder_has_moved(tmp_path):
    write(tmp_path / "a" / "m.csv", "first")
    write(tmp_path / "a" / "m.csv", "second")
    (tmp_path / "a").rename(tmp_path / "b")
    write(tmp_path / "b" / "m.csv", "third")
    assert contents(tmp_path) == {"b/m.csv": "third"}


def test_an_edited_output_a_kept_copy_and_another_kind_are_refused(tmp_path):
    for name in ("edited.csv", "m.csv"):
        write(tmp_path / name, "287")
    (tmp_path / "edited.csv").write_text("288")
    shutil.copy(tmp_path / "m.csv", tmp_path / "copy.csv")
    (tmp_path / "own.csv").write_text("Made by amdprog")
    before = contents(tmp_path)
    for name in before:
        with pytest.raises(InputError, match=f"{name}: it exists and would be lost"):
            (Outputs("risk") if name == "m.csv" else MEASURE).check_file(tmp_path / name, ".csv")
    assert contents(tmp_path) == before


def test_an_edit_made_while_the_command_runs_is_kept(tmp_path):
    write(path := tmp_path / "m.csv", "287")
    MEASURE.check_file(path, ".csv")
    path.write_text("288")
    with pytest.raises(InputError, match="would be lost"), MEASURE.file(path) as scratch:
        scratch.write_text("300")
    assert contents(tmp_path) == {"m.csv": "288"}


def test_an_input_is_refused_even_if_amdprog_wrote_it(tmp_path):
    write(path := tmp_path / "layers.npz", "layers")
    (link := tmp_path / "link.npz").hardlink_to(path)
    for given in (path, link):
        with pytest.raises(InputError, match="would change the input"):
            Outputs("measure", [None, given]).check_file(path, ".npz")


def test_a_picture_is_kept_out_of_a_folder_of_scans_and_a_table_is_not(tmp_path):
    outputs = Outputs("inspect", [tmp_path])
    outputs.check_file(tmp_path / "m.csv", ".csv")
    with pytest.raises(InputError, match="would change the input"):
        outputs.check_file(tmp_path / "scan.png", ".png")
    with pytest.raises(InputError, match="would change the input"):
        outputs.check_folder(tmp_path / "morph", ["strip.png"])


def test_a_place_that_cannot_take_the_output_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"ends in \.npz or \.nrrd"):
        MEASURE.check_file(tmp_path / "a.csv", ".npz", ".nrrd")
    with pytest.raises(InputError, match="file: it is a file"):
        MEASURE.check_file(tmp_path / "file" / "more" / "a.csv", ".csv")
    with pytest.raises(InputError, match="file: it is a file"):
        MEASURE.check_folder(tmp_path, ["file/*.csv"])


def test_an_empty_file_is_replaced_unless_the_output_must_be_new(tmp_path):
    (path := tmp_path / "m.csv").touch()
    write(path, "287")
    with pytest.raises(InputError, match="never replaced"):
        MEASURE.check_file(path, ".csv", new=True)


def test_a_folder_keeps_the_users_files_and_nothing_of_an_earlier_run(tmp_path):
    first = dict.fromkeys(["index.html", "tables/a.csv", "a_predictions.csv"], "1")
    write_folder(tmp_path, first | {"read_predictions.csv": "1"})
    (tmp_path / "my_predictions.csv").write_text("mine")
    outputs = Outputs("measure", [tmp_path / "read_predictions.csv"])
    write_folder(tmp_path, second := {"index.html": "2", "tables/b.csv": "2"}, outputs)
    kept = {"my_predictions.csv": "mine", "read_predictions.csv": "1"}
    assert contents(tmp_path) == second | kept


def test_a_folder_with_an_edited_output_or_a_failed_run_stays_as_it_was(tmp_path):
    write_folder(tmp_path, files := {"index.html": "1", "tables/a.csv": "1"})
    with pytest.raises(ZeroDivisionError), MEASURE.folder(tmp_path, TABLES) as scratch:
        (scratch / "index.html").write_text(str(1 / 0))
    assert contents(tmp_path) == files
    (tmp_path / "tables" / "a.csv").write_text("edited")
    with pytest.raises(InputError, match=r"a\.csv: it exists and would be lost"):
        MEASURE.check_folder(tmp_path, TABLES)


def test_the_record_holds_only_digests_and_does_not_grow_on_a_rerun(tmp_path):
    for _ in range(2):
        write(tmp_path / "Testerfield_4473.html", "Testerfield")
    assert re.fullmatch(r"1 [0-9a-f]{64}\n", (tmp_path / RECORD).read_text())


def test_a_read_only_record_is_named_before_any_work(tmp_path, monkeypatch):
    write(tmp_path / "m.csv", "287")
    monkeypatch.setattr("os.access", lambda path, _: path.name != RECORD)
    with pytest.raises(InputError, match="list of amdprog's outputs is read-only"):
        MEASURE.check_file(tmp_path / "new.csv", ".csv")
