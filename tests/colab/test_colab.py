"""Installs the checkout among Colab's versions, and runs lesson 1 there: `make test-colab`.

Colab's own front end is private. Its nearest relative is the classic Notebook, which the image also
has: it draws ipywidgets 7, and has no extension of ours.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHECKOUT = Path(__file__).parents[2]
VERSIONS = Path(__file__).with_name("versions.txt")


class Environment:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run(
            [os.environ.get("COLAB_PYTHON", sys.executable), "-m", "venv", folder], check=True
        )
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(self, *command):
        options = {"env": self.variables, "cwd": self.folder, "text": True}
        return subprocess.check_output(command, **options)

    def pip(self, *words):
        return self.run("python", "-m", "pip", "--disable-pip-version-check", *words)

    def installed(self):
        return {
            each["name"]: each["version"] for each in json.loads(self.pip("list", "--format=json"))
        }


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("colab"))
    environment.pip("install", "--no-compile", "--requirement", VERSIONS)
    environment.before = environment.installed()
    environment.pip("install", "--no-compile", f"{CHECKOUT}[sass]")
    yield environment
    shutil.rmtree(environment.folder)


def test_installing_changes_none_of_colabs_versions(colab):
    after = colab.installed()
    assert after["ipython"] == "7.34.0" and "kernel-playground" in after
    assert {name: after[name] for name in colab.before} == colab.before
    colab.pip("check")


def test_every_target_but_the_gpu_works(colab):
    report = colab.run("playground", "doctor")
    assert "cpu     works" in report and "sass    available" in report


@pytest.fixture
def notebook_server(colab, tmp_path):
    token = secrets.token_hex(16)
    places = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"
    private = {name: str(tmp_path / name) for name in places} | {"JUPYTER_TOKEN": token}
    shutil.copy(CHECKOUT / "notebooks" / "01-first-kernel.ipynb", tmp_path)
    command = ["jupyter-notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    with subprocess.Popen(command, env=colab.variables | private, cwd=tmp_path) as process:
        try:
            runtime, deadline = tmp_path / "JUPYTER_RUNTIME_DIR", time.monotonic() + 120
            # The page that would have opened in a browser is written after the server's details.
            while not list(runtime.glob("nbserver-*-open.html")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield json.loads(next(runtime.glob("nbserver-*.json")).read_text())["url"], token
        finally:
            process.terminate()


def test_lesson_1_runs_with_its_explorer_and_plot(notebook_server):
    url, token = notebook_server
    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(180_000)
        page.goto(f"{url}notebooks/01-first-kernel.ipynb?token={token}")
        page.wait_for_function("window.Jupyter?.notebook?.kernel?.widget_manager")
        # ipywidgets 7 hides any widget whose cell was sent before the kernel first answered.
        page.wait_for_function("Jupyter.notebook.kernel.info_reply.status")
        page.evaluate("Jupyter.notebook.clear_all_output(); Jupyter.notebook.execute_all_cells()")
        expect(page.locator(".input_prompt", has_text="*")).to_have_count(0)
        expect(page.locator(".output_error")).to_have_count(0)
        expect(page.locator(".output_text", has_text="careless: ")).to_be_visible()
        expect(page.locator(".output_png img")).to_be_visible()

        # The SASS is assembled on request, so this needs an answer from Python.
        explorer = page.locator(".kp-explorer")
        explorer.get_by_role("button", name="cuda sm_").click()
        explorer.locator("[data-stage=sass] .kp-pick").click()
        expect(explorer.locator(".kp-resources")).to_contain_text("registers")


def test_installing_keeps_the_bindings_that_torch_pins(colab):
    """torch brings an exact cuda-bindings and no cuda-python, whose newest would replace it."""
    colab.pip("uninstall", "--yes", "cuda-python")
    colab.pip("install", "--no-compile", "cuda-bindings==12.9.4")
    plan = json.loads(colab.pip("install", "--dry-run", "--quiet", "--report=-", CHECKOUT))
    assert [each["metadata"]["name"] for each in plan["install"]] == ["kernel-playground"]
