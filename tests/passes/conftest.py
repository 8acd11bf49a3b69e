import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def check(tmp_path):
    """FileCheck on one stage of a kernel. It returns the stage."""

    def run(kernel, args, stage, patterns, target="sm_80"):
        found = next(s for s in kernel.compile(*args, target=target).stages if s.name == stage)
        path = tmp_path / "patterns"
        path.write_text(textwrap.dedent(patterns))
        command = [sys.executable, "-m", "filecheck", path]
        result = subprocess.run(command, input=found.text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr + found.text
        return found

    return run
