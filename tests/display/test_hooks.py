import subprocess
import sys

# A fresh process, because any earlier `%load_ext playground` would hide the fault.
PROGRAM = """
import ipykernel
import playground as pg
from IPython import InteractiveShell
from tests.bench.kernels import arrays, scale

shell, shown = InteractiveShell.instance(), []
shell.kernel = None
shell.display_pub.publish = lambda data, **_: shown.append(str(data))

data, _ = scale.compile(*arrays(), target="sim")._repr_mimebundle_()
assert "application/vnd.jupyter.widget-view+json" in data and "scale" in data["text/html"]

result = pg.sweep(lambda n: 1 / 0, {"n": [1]})
assert any("<progress" in each for each in shown)
shown.clear()
result._ipython_display_()
assert any("<details" in each for each in shown)
"""


def test_a_notebook_shows_results_without_loading_the_extension(request):
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=request.config.rootpath, check=True)
