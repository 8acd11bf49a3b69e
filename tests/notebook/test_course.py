import nbclient
import nbformat
import pytest

from playground import assets

NOTEBOOKS = sorted(assets.folder("notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_from_top_to_bottom_with_no_warnings(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit it with no outputs"
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert outputs
    # Matplotlib says so when its first import on a machine is slow.
    warnings = [each.text for each in outputs if each.get("name") == "stderr"]
    assert [text for text in warnings if "font cache" not in text] == []
