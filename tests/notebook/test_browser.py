"""The newcomer's path: `playground lab`, in a real JupyterLab, in a real browser."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium")


@pytest.fixture
def lab_url(tmp_path):
    places = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"
    token = secrets.token_hex(16)
    private = {name: str(tmp_path / name) for name in places} | {"JUPYTER_TOKEN": token}
    flags = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
        # Each of these would reach for the internet.
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    command = [sys.executable, "-m", "playground", "lab", tmp_path / "course", *flags]
    with subprocess.Popen(command, env=os.environ | private) as server:
        try:
            runtime, deadline = tmp_path / "JUPYTER_RUNTIME_DIR", time.monotonic() + 120
            # The page that would have opened in a browser is written after the server's details.
            while not list(runtime.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            details = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
            yield f"{details['url']}lab/tree/01-first-kernel.ipynb?token={token}"
        finally:
            server.terminate()


@pytest.fixture
def page():
    assert CHROMIUM, "CI must have chromium on its PATH"
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        # Tall, because JupyterLab draws only the cells in view.
        yield browser.new_page(viewport={"width": 1500, "height": 4000})
        browser.close()


def open_notebook(page, url):
    page.goto(url)
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status === 'idle'", timeout=120_000)


def command(page, name, **arguments):
    page.evaluate("([n, a]) => { jupyterapp.commands.execute(n, a) }", [name, arguments])


def is_ours(text):
    """anywidget loads our module from a blob."""
    return "blob:" in text or "anywidget" in text


def test_the_first_notebook(lab_url, page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack or ""))
    page.on("console", lambda m: m.type == "error" and errors.append(f"{m.text} {m.location}"))
    open_notebook(page, lab_url)
    editor = page.locator(".jp-CodeCell .cm-content", has_text="def careless")
    editor.fill(editor.inner_text() + f'  # {MARKUP}\n    assert a > 0, "{MARKUP}"')
    command(page, "notebook:run-all-cells")

    expect(page.locator(".jp-OutputArea-output img")).to_be_visible()
    expect(page.locator(".jp-OutputArea-output", has_text="out of bounds").last).to_be_visible()
    expect(page.locator(".pg-explorer")).to_have_count(2)
    saxpy, careless = page.locator(".pg-explorer").all()
    heading, listing = saxpy.locator(".pg-heading b"), saxpy.locator(".pg-listing")

    # The placeholder has filled in, at the stage that --show named, and markup stays text.
    expect(careless.locator(".pg-heading b")).to_have_text("insert-checks")
    expect(careless.locator(".pg-source .pg-string")).to_have_text(f'"{MARKUP}"')
    expect(careless.locator("img")).to_have_count(0)

    # A diff shows what changed, and not the lines whose values were only renumbered.
    saxpy.get_by_role("button", name="cuda").click()
    saxpy.locator("[data-stage=lower-ids]").click()
    expect(listing.locator(".pg-added", has_text="nvvm.read.ptx.sreg.tid.x")).to_have_count(1)
    expect(listing.locator(".pg-removed", has_text="gpu.thread_id")).to_have_count(1)
    expect(listing.locator(".pg-row", has_text="arith.addf")).to_have_class("pg-row")
    expect(listing).not_to_contain_text("loc(")
    expect(saxpy.locator("[data-stage=insert-checks]")).to_contain_class("pg-idle")

    # Keys go to the explorer: in JupyterLab, "d d" deletes a cell.
    page.keyboard.press("d")
    expect(listing.locator(".pg-added")).to_have_count(0)
    page.keyboard.press("d")
    page.keyboard.press("ArrowDown")
    expect(heading).to_have_text("lower-tensors")

    saxpy.locator(".pg-source .pg-row", has_text="y[i] =").click()
    page.keyboard.press("End")
    expect(heading).to_have_text("ptx")
    expect(listing.locator(".pg-lit .pg-op", has_text="fma.rn.f32")).to_have_count(1)

    expect(saxpy).to_have_css("color-scheme", "light")
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(saxpy).to_have_css("color-scheme", "dark")
    assert list(filter(is_ours, errors)) == []
