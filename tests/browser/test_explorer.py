"""The explorer and the extension, in a real JupyterLab."""

import re
from pathlib import Path

import nbformat
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

from tests.browser.kit import KERNEL, MARKUP, SAXPY, pick, rows


def test_stepping_through_passes_with_linked_lines(lab):
    explorer, keys = lab.explore(SAXPY), lab.page.keyboard
    heading, tip = explorer.locator(".kp-heading b"), explorer.get_by_role("tooltip")
    expect(rows(explorer, "source", "string")).to_have_text(f'"{MARKUP}"')
    expect(explorer.locator("img")).to_have_count(0)
    rows(explorer, "source", "name", re.compile("^x$")).last.hover()
    expect(tip).to_contain_text("GlobalTensor[f32, ?]")
    rows(explorer, "listing", "op", "memref.store").hover()
    expect(tip).to_contain_text("store")
    expect(rows(explorer, "source", "lit")).to_contain_text("y[i] =")

    # A diff shows what changed, and not the lines whose values were only renumbered.
    explorer.get_by_role("button", name="cuda sm_").click()
    pick(explorer, "lower-ids")
    expect(rows(explorer, "listing", "added", "nvvm.read.ptx.sreg.tid.x")).to_have_count(1)
    expect(rows(explorer, "listing", "removed", "gpu.thread_id")).to_have_count(1)
    expect(rows(explorer, "listing", text="arith.addf")).to_have_class("kp-row")
    expect(explorer.locator("[data-stage=lower-ids]")).to_contain_text(re.compile(r"\+\d+.* ms"))
    expect(explorer.locator("[data-stage=widen-halves]")).to_have_count(0)

    # Keys go to the explorer: in JupyterLab, "d d" deletes a cell.
    keys.press("d")
    expect(rows(explorer, "listing", "added")).to_have_count(0)
    keys.press("d")
    keys.press("ArrowDown")
    expect(heading).to_have_text("lower-tensors")
    keys.press("s")
    expect(rows(explorer, "source", "cursor")).to_contain_text("def run(")
    keys.press("Escape")
    keys.press("f")
    expect(explorer.locator("[data-stage=widen-halves]")).to_contain_class("kp-idle")

    # A helper's line stays linked all the way down.
    rows(explorer, "source", text="pg.sqrt").click()
    for stage, op in [("llvm-ir", "fmul"), ("ptx", "sqrt.rn.f32"), ("sass", "MUFU")]:
        pick(explorer, stage)
        expect(rows(explorer, "listing", "lit", op).first).to_be_attached()
    expect(explorer.locator(".kp-resources")).to_contain_text(re.compile(r"\d+registers.*100%"))
    keys.press("ArrowLeft")
    expect(heading).to_have_text("assembly")
    expect(rows(explorer, "listing", "lit").first).to_be_visible()

    expect(explorer).to_have_css("color-scheme", "light")
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(explorer).to_have_css("color-scheme", "dark")


def test_comparing_searching_and_taking_a_stage_away(lab):
    lab.run(SAXPY)
    explorer = lab.explore(SAXPY.replace("+ y[i]", "- y[i]"))
    beside = explorer.get_by_label("Show beside the stage")
    beside.select_option(index=1)
    expect(rows(explorer, "source", "removed")).to_have_text([re.compile("arith.addf")])
    expect(rows(explorer, "listing", "added")).to_have_text([re.compile("arith.subf")])

    explorer.get_by_label("Compile for another target").select_option("sm_90")
    expect(explorer.get_by_role("button", name="cuda sm_90")).to_be_visible()
    pick(explorer, "ptx")
    beside.select_option(label="ptx · cuda sm_80")
    expect(rows(explorer, "source", "removed", ".target sm_80")).to_have_count(1)

    explorer.get_by_label("Search the stage").fill("SQRT.rn")
    expect(explorer.locator(".kp-tally")).to_have_text("1/1")
    expect(rows(explorer, "listing", "cursor").locator("mark")).to_have_text("sqrt.rn")
    explorer.get_by_role("button", name="Copy").click()
    expect(explorer.get_by_role("status")).to_have_text("Copied.")
    with lab.page.expect_download() as download:
        explorer.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "saxpy.ptx.ptx"
    text = Path(download.value.path()).read_text()
    assert ".target sm_90" in text and text == lab.page.evaluate("navigator.clipboard.readText()")


def test_switching_a_pass_off_and_editing_a_stage(lab):
    explorer = lab.explore(SAXPY.replace("%%kernel", "%%kernel --target sm_80"))
    explorer.get_by_label("Run canonicalize").click()
    expect(explorer.locator("[data-stage=canonicalize]")).to_contain_class("kp-skipped")

    lab.page.keyboard.press("e")
    draft = explorer.get_by_label("The stage's text")
    text = draft.input_value()
    draft.fill(text.replace("arith.addf", "arith.nonsense"))
    draft.press("Control+Enter")
    expect(explorer.get_by_role("alert")).to_contain_text(re.compile(r"Line \d+: .*nonsense"))
    draft.fill(re.sub(r"arith.addf (%\w+), (%\w+)", r"arith.addf \2, \1", text))
    draft.press("Control+Enter")
    expect(explorer.locator(".kp-heading")).to_contain_text("editMLIR+1\N{MINUS SIGN}1")
    pick(explorer, "ptx")


def test_errors_are_underlined_and_a_failed_pass_shows_its_op(lab):
    define, _ = lab.run(
        "%%kernel\ndef k(x):\n    x[0] = len('😀') + nowhere", "k[1, 1](np.ones(1))"
    )
    expect(define.locator(".kp-underline")).to_have_text("nowhere")
    expect(define.locator(".kp-underline")).to_have_attribute("title", re.compile("not defined"))
    define.locator(".cm-content").press("x")
    expect(define.locator(".kp-underline")).to_have_count(0)

    # Python points past the end of a line that lacks its colon, and at the spaces of a bad indent.
    for body, underlined in ("if x[0] > 1\n        pass", "1"), ("x = 1\n      y = 2", "y"):
        (cell,) = lab.run(f"%%kernel\ndef k(x):\n    {body}")
        expect(cell.locator(".kp-underline")).to_have_text(underlined)

    (cell,) = lab.run(f"""
        @pg.pattern("arith.mulf")
        def fussy(op):
            raise ValueError("{MARKUP}")
        @pg.kernel(passes=[fussy])
        def square(x: pg.GlobalTensor[pg.f32, 1]):
            x[0] *= x[0]
        square.compile()
    """)
    expect(cell.locator(".kp-underline")).to_contain_text("raise ValueError")
    expect(rows(cell, "listing", "fault")).to_contain_text("arith.mulf")
    expect(cell.locator(".kp-failure")).to_contain_text(MARKUP)


def test_a_placeholder_becomes_the_explorer_at_the_first_launch(lab):
    define, _ = lab.run("%%kernel\ndef late(x):\n    x[0] = 1", "late[1, 1](np.ones(1, np.int8))")
    expect(rows(define, "listing", text="memref.store")).to_contain_text("i8")
    expect(define.locator(".pg-static")).to_be_hidden()


def colour_of(editor, word):
    token = editor.locator(".cm-line span", has_text=re.compile(f"^{re.escape(word)}$")).first
    expect(token).to_be_visible()
    return token.evaluate("(node) => getComputedStyle(node).color")


def test_mlir_cells_layout_pictures_and_files(lab):
    layout = "registers(1:1 0:8) lanes(1:2 1:4 0:1 0:2 0:4) warps(0:16 -)"
    (cell,) = lab.run(f"""\
        %%mlir canonicalize
        func.func @f(%a: vector<32x8xf32>) -> vector<32x8xf32> {{
          %unused = arith.constant 1 : i32
          %b = arith.addf %a, %a {{pg.layout = "{layout}"}} : vector<32x8xf32>
          return %b : vector<32x8xf32>
        }}
    """)
    assert colour_of(cell, "arith.addf") != colour_of(cell, "%unused")
    expect(rows(cell, "listing", "removed")).to_have_text([re.compile("arith.constant")])
    rows(cell, "listing", "op", "arith.addf").click()
    # Past a margin of 30 pixels, a cell is 38 by 20.
    cell.locator(".kp-picture").hover(position={"x": 30 + 3 * 38 + 9, "y": 30 + 9 * 20 + 9})
    expect(cell.locator(".kp-caption")).to_have_text(
        "[9, 3] is in warp 0, lane 5, register 3. Each element is copied in 2 warps."
    )

    for name, text, op, value in [
        ("a.mlir", "%b = arith.addf %a, %a : f32", "arith.addf", "%b"),
        ("a.ptx", "\tadd.f32 %f1, %f2, %f3;", "add.f32", "%f1"),
    ]:
        (lab.folder / name).write_text(text)
        editor = lab.open(name)
        assert colour_of(editor, op) != colour_of(editor, value)


def test_a_long_stage_draws_only_what_is_in_view(lab):
    """One `ori` survives, so the others are edits to search for: too many for one jsdiff call."""
    explorer = lab.explore("""\
        lines = [f"%v{k + 1} = arith.{'muli' if k % 3 else 'ori'} %v{k}, %v{k} : i32" for k in range(20_000)]
        lines.append("%last = arith.ori %v20000, %v2 : i32")
        text = "func.func @f(%v0: i32) -> i32 {\\n" + "\\n".join(lines) + "\\nreturn %last : i32\\n}"
        get_ipython().run_cell_magic("mlir", "canonicalize", text)
    """)  # noqa: E501
    expect(explorer.locator(".kp-heading")).to_contain_text("+6667\N{MINUS SIGN}13334")
    explorer.get_by_label("Search the stage").fill("return")
    expect(rows(explorer, "listing", "cursor")).to_have_attribute("data-number", "13337")
    assert explorer.locator(".kp-row").count() < 200


def test_saved_notebooks_open_without_their_kernel(lab):
    lab.explore(SAXPY)
    lab.command("docmanager:save")
    saved = nbformat.read(lab.folder / "scratch.ipynb", 4)
    assert len(nbformat.writes(saved)) < 12_000
    saved.cells[0].source += "# Now nobody trusts it, as when it comes from a repository."
    cases = [(saved, ".pg-static")]
    # Saved by earlier explorers, with their widgets' state. The second has the extension's marker.
    for path, wanted in [
        ("notebook/saved-explorer-1.ipynb", ".pg-explorer"),
        ("release/data/saved-explorer-2.ipynb", ".kp-explorer"),
    ]:
        old = nbformat.read(Path(__file__).parents[1] / path, 4)
        old.metadata.update(KERNEL)
        NotebookNotary(data_dir=str(lab.folder.parent / "JUPYTER_DATA_DIR")).sign(old)
        cases.append((old, wanted))
    for number, (notebook, wanted) in enumerate(cases):
        nbformat.write(notebook, lab.folder / f"saved-{number}.ipynb")
        shown = lab.open(f"saved-{number}.ipynb").locator(wanted)
        # Saved widgets load only once the kernel has started.
        lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
        expect(shown).to_be_visible()
        expect(shown).to_contain_text("gpu.func")


def test_the_launcher_opens_the_students_own_course(lab):
    (lab.folder / "01-first-kernel.ipynb").rename(lab.folder / "my lesson.ipynb")
    lab.command("launcher:create", cwd="data")
    lab.page.locator(".jp-LauncherCard:visible", has_text="GPU kernel course").click()
    expect(lab.page.get_by_role("heading", name="Your first kernel")).to_be_visible()
    assert lab.page.evaluate("jupyterapp.shell.currentWidget.context.path") == "my lesson.ipynb"
    assert not list(lab.folder.glob("**/01-first-kernel.ipynb"))
    expect(lab.page.locator(".pg-static:visible").first).to_contain_text("gpu.func")
    expect(lab.page.get_by_text("model not found")).to_have_count(0)


def test_the_launcher_says_when_the_course_is_outside_jupyterlabs_folder(lab):
    for notebook in list(lab.folder.glob("[01]*.ipynb")):
        notebook.rename(lab.folder.parent / notebook.name)
    lab.command("launcher:create", cwd="")
    lab.page.locator(".jp-LauncherCard:visible", has_text="GPU kernel course").click()
    expect(lab.page.locator(".jp-Dialog")).to_contain_text("Your copy is at ../01-first-kernel")
    lab.page.keyboard.press("Escape")
