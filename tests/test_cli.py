import os
import re
import shutil
from pathlib import Path

import pytest

from playground import assets, cli
from playground.backends.nvidia.driver import device
from playground.runtime import specialization


def test_notebooks_are_copied_but_edits_are_never_overwritten(tmp_path):
    first = cli.copy_notebooks(tmp_path / "new" / "course")
    assert first.name == "01-first-kernel.ipynb" and "%%kernel" in first.read_text()
    assert (first.parent / "data" / "pytorch.log").is_file()
    assert not (first.parent / "teachers").exists()
    first.write_text("my work")
    assert cli.copy_notebooks(first.parent).read_text() == "my work"


@pytest.fixture
def start_lab(monkeypatch):
    """Runs `playground lab` in a folder, and returns the command that would start JupyterLab."""

    def start(here, *words):
        commands = []
        monkeypatch.chdir(here)
        monkeypatch.setattr(os, "execv", lambda program, command: commands.append(command))
        cli.main(["lab", *words])
        return commands[0]

    return start


@pytest.mark.parametrize("name", ["playground-notebooks", "my course"])
@pytest.mark.parametrize("here", ["..", ".", "data"])
def test_lab_opens_the_students_own_copy(tmp_path, start_lab, name, here):
    first = cli.copy_notebooks(tmp_path / name)
    before = sorted(tmp_path.rglob("*"))
    assert Path(start_lab(first.parent / here)[-1]) == first
    assert cli.course_here().resolve() == first
    assert sorted(tmp_path.rglob("*")) == before


def test_a_renamed_lesson_opens_and_a_deleted_one_comes_back(tmp_path, start_lab):
    first = cli.copy_notebooks(tmp_path)
    mine = first.rename(tmp_path / "week #1.ipynb")
    (tmp_path / "damaged.ipynb").write_text("[1, 2")
    command = start_lab(tmp_path)
    assert Path(command[-1]) == mine and not first.exists()
    assert "--LabApp.default_url=/lab/tree/week%20%231.ipynb" in command
    mine.unlink()
    assert Path(start_lab(tmp_path)[-1]) == first and first.exists()


@pytest.mark.parametrize("others", [["a", "b"], ["originals"]])
def test_lab_opens_neither_a_classs_copies_nor_the_originals(tmp_path, start_lab, others):
    for name in others:
        cli.copy_notebooks(tmp_path / name)
    (tmp_path / "originals" / "teachers").mkdir(parents=True)
    assert Path(start_lab(tmp_path)[-1]).parent == tmp_path / "playground-notebooks"


@pytest.mark.parametrize("here", [".", "teachers"])
def test_lab_does_not_take_the_solutions_for_the_lessons(tmp_path, start_lab, here):
    shutil.copytree(assets.folder("notebooks"), tmp_path, dirs_exist_ok=True)
    assert "# 1. Your first kernel" in Path(start_lab(tmp_path / here)[-1]).read_text()


@pytest.mark.parametrize(
    ("words", "folder", "flags"),
    [
        ("--port 18733", "playground-notebooks", "--port=18733"),
        ("--no-browser mine --port=18733", "mine", "--no-browser --port=18733"),
        ("--ServerApp.token a --ip ::1 mine", "mine", "--ServerApp.token=a --ip=::1"),
    ],
)
def test_a_flags_value_is_not_taken_for_the_folder(tmp_path, start_lab, words, folder, flags):
    assert f" {flags} " in " ".join(start_lab(tmp_path, *words.split()))
    assert [path.name for path in tmp_path.iterdir()] == [folder]


def test_lab_explains_a_folder_that_cannot_be_made(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["lab", str(tmp_path / "file")]) == 1
    assert "Fix: name a folder" in capsys.readouterr().err


def test_doctor_runs_each_target_and_says_why_one_is_absent(capsys):
    status, report = cli.main(["doctor"]), capsys.readouterr().out
    assert re.search(r"^cpu +works\nsim +works\nptx +works\ncuda", report, re.MULTILINE), report
    assert (device.problem() or "CUDA") in report
    assert status == 0


def test_doctor_reports_a_target_that_fails(monkeypatch, capsys):
    def refuse(*_):
        raise OSError("no executable memory")

    monkeypatch.setattr(specialization.Specialization, "load", refuse)
    assert cli.main(["doctor"]) == 1
    assert re.search("cpu +BROKEN: .*no executable memory", capsys.readouterr().out)


def test_doctor_reports_a_bad_default(monkeypatch, capsys):
    monkeypatch.setenv("PLAYGROUND_TARGET", "gpu")
    assert cli.main(["doctor"]) == 1
    assert "PLAYGROUND_TARGET='gpu' is not a target" in capsys.readouterr().out
