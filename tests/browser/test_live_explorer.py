"""The explorer with Python behind it: running edits, following launches, reloads and restarts."""

import re

from playwright.sync_api import expect

from tests.browser.kit import pick, rows

ODD = "%%kernel\ndef odd(x):\n    i = pg.global_id()\n    x[i] = x[i] * 2 + 1"
LAUNCH = "x = np.arange(4, dtype=np.float32)\nodd[1, 4](x)"


def run_below(lab, source):
    """Runs one more cell, and leaves the others as they are."""
    script = """async (source) => {
        const { content } = jupyterapp.shell.currentWidget, shared = content.model.sharedModel;
        shared.addCell({ cell_type: "code", source });
        content.deselectAll();
        content.activeCellIndex = shared.cells.length - 1;
        await jupyterapp.commands.execute("notebook:run-cell");
    }"""
    lab.page.evaluate(script, source)
    return lab.page.locator(".jp-CodeCell:visible").last


def start_editing(explorer, old, new):
    explorer.get_by_role("button", name="Edit", exact=True).click()
    draft = explorer.get_by_label("The stage's text")
    assert old in draft.input_value()
    draft.fill(draft.input_value().replace(old, new))
    return draft


def test_an_edit_keeps_its_draft_and_its_title_and_can_be_run(lab):
    explorer = lab.run(ODD, LAUNCH)[0].locator(".kp-explorer")
    tabs, verdict = explorer.locator(".kp-tab"), explorer.locator(".kp-verdict")
    draft = start_editing(explorer, "arith.addf", "arith.subf")
    pick(explorer, "llvm-ir")
    expect(draft).to_have_count(0)
    pick(explorer, "trace")
    expect(draft).to_have_value(re.compile("arith.subf"))
    explorer.get_by_role("button", name="Compile onward").dblclick()
    expect(tabs.last).to_have_text("cpu edited")
    explorer.get_by_label("Run canonicalize (o)").click()
    expect(tabs).to_have_text(
        ["cpu", "cuda sm_80", "cpu edited", "cpu edited, without canonicalize"]
    )

    explorer.get_by_role("button", name="Run", exact=True).click()
    expect(verdict).to_contain_text("x[0] was 1.0 and is now -1.0")
    explorer.get_by_role("button", name="Use in Python").click()
    expect(explorer.locator(".kp-defined")).to_contain_text("odd_edited[blocks, threads](x)")
    expect(run_below(lab, "odd_edited[1, 4](x)\nx.tolist()")).to_contain_text(
        "[1.0, 5.0, 9.0, 13.0]"
    )

    # A launch with other types brings its code, and takes no work away.
    tabs.nth(1).click()
    pick(explorer, "ptx")
    start_editing(explorer, "\tret;", "forever: bra forever;")
    run_below(lab, "odd[1, 4](np.ones(4))")
    expect(tabs.nth(2)).to_have_text("cuda sm_80 (before the last launch)")
    draft.press("Control+Enter")
    explorer.get_by_role("button", name="Run", exact=True).click()
    explorer.get_by_role("button", name="Stop").click()
    expect(verdict).to_have_text("Stopped.")
    tabs.first.click()
    pick(explorer, "trace")
    expect(rows(explorer, "listing", text="memref.store")).to_contain_text("f64")


def test_a_comparison_shows_its_change_and_follows_the_target(lab):
    body = "".join(f"\n    x[{k}] += {k}" for k in range(1, 30))
    source = f"%%kernel\ndef long(x: pg.GlobalTensor[pg.f32, 32]):{body}\n    x[0] *= x[1]"
    lab.run(source)
    explorer = lab.explore(source.replace("*=", "/="))
    beside = explorer.get_by_label("Show beside the stage")
    rows(explorer, "source", text="x[1] +=").click()
    beside.select_option(index=1)
    expect(rows(explorer, "listing", "added", "arith.divf")).to_be_in_viewport()
    expect(rows(explorer, "source", "removed", "arith.mulf")).to_be_in_viewport()

    explorer.get_by_role("button", name="cuda sm_80").click()
    expect(beside.locator(":checked")).to_contain_text("trace · cuda sm_80 of ")
    pick(explorer, "lower-tensors")
    beside.select_option(label="trace · cuda sm_80")
    explorer.locator(".kp-tab").first.click()
    expect(beside.locator(":checked")).to_have_text("trace · cpu")


def test_it_survives_a_reload_and_says_when_python_has_gone(lab):
    explorer = lab.run(ODD, LAUNCH)[0].locator(".kp-explorer")
    explorer.get_by_label("Run canonicalize (o)").click()
    expect(explorer.locator(".kp-tab")).to_have_count(3)
    explorer.press("Control+s")
    lab.page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")
    lab.page.reload()
    lab.page.wait_for_function("window.jupyterapp?.restored.then(() => true)", timeout=120_000)
    explorer = lab.open("scratch.ipynb").locator(".kp-explorer")
    explorer.get_by_label("Compile for another target").select_option("sim", timeout=90_000)
    titles = ["cpu", "cuda sm_80", "cpu without canonicalize", "sim"]
    expect(explorer.locator(".kp-tab")).to_have_text(titles)

    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    explorer.locator(".kp-tab").first.click()
    box = explorer.get_by_label("Run canonicalize (o)")
    box.click()
    expect(explorer.get_by_role("status")).to_contain_text("Run the cell again")
    expect(box).to_be_checked()
