import re

from playground import cli
from playground.backends.nvidia.driver import device
from playground.runtime import specialization


def test_notebooks_are_copied_but_edits_are_never_overwritten(tmp_path):
    first = cli.copy_notebooks(tmp_path / "new" / "course")
    assert first.name == "01-first-kernel.ipynb" and "%%kernel" in first.read_text()
    assert (first.parent / "data" / "pytorch.log").is_file()
    assert not (first.parent / "teachers").exists()
    first.write_text("my work")
    assert cli.copy_notebooks(first.parent).read_text() == "my work"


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
