"""What the browser tests share: a page of JupyterLab, and ways to read an explorer in it."""

import textwrap

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
SAXPY = f"""\
%%kernel
N = pg.Dim("N")
def scaled(a, v):
    return pg.sqrt(a * v)
def saxpy(a: pg.f32, x: pg.GlobalTensor[pg.f32, N], y: pg.GlobalTensor[pg.f32, N]):
    i = pg.global_id()
    if i < N:
        y[i] = scaled(a, x[i]) + y[i]
    assert a > 0, "{MARKUP}"
"""


class Lab:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        page.on("console", lambda m: m.type == "error" and self.errors.append(m.text))
        page.on("dialog", lambda dialog: self.errors.append(f"an alert ran: {dialog.message}"))

    def command(self, name, **arguments):
        script = "async ([n, a]) => { await jupyterapp.commands.execute(n, a) }"
        self.page.evaluate(script, [name, arguments])

    def open(self, path):
        self.command("docmanager:open", path=path)
        name = self.page.evaluate("jupyterapp.shell.currentWidget.id")
        return self.page.locator(f"[id='{name}']")

    def run(self, *sources):
        """Replace the cells of the scratch notebook with these, run them, and return them."""
        cells = self.start(*sources)
        self.wait()
        return cells

    def wait(self):
        """Wait until the cells that were started have ended."""
        self.page.evaluate("async () => { await window.cellsEnded }")

    def start(self, *sources):
        """As `run`, but return while the cells are running."""
        panel = self.open("scratch.ipynb")
        script = """async (sources) => {
            const { content, sessionContext } = jupyterapp.shell.currentWidget;
            await sessionContext.ready;
            const shared = content.model.sharedModel, old = shared.cells.length;
            shared.insertCells(old, sources.map((source) => ({ cell_type: "code", source })));
            shared.deleteCellRange(0, old);
            window.cellsEnded = jupyterapp.commands.execute("notebook:run-all-cells");
        }"""
        self.page.evaluate(script, [textwrap.dedent(each).rstrip() for each in sources])
        return [panel.locator(".jp-CodeCell").nth(k) for k in range(len(sources))]

    def explore(self, source):
        explorer = self.run(source)[0].locator(".kp-explorer")
        expect(explorer).to_be_visible()
        return explorer


def rows(explorer, pane, kind="row", text=None):
    return explorer.locator(f".kp-{pane} .kp-{kind}", has_text=text)


def pick(explorer, stage):
    explorer.locator(f"[data-stage={stage}] .kp-pick").click()
    expect(explorer.locator(".kp-heading b")).to_have_text(stage)
