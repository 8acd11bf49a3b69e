import html
import json
import re

import numpy as np
import pytest

import playground as pg
from playground.notebook.explorer import Explorer
from playground.notebook.listing import listing_of
from playground.notebook.pipelines import pipelines_of
from playground.runtime import selection


def triple(v):
    return v * 3


@pg.kernel
def gather(x, where, out):
    i = pg.global_id()
    print("<script>alert('x')</script> & <b>bold</b>")
    out[i] = triple(x[where[i]])


ARGUMENTS = np.zeros(4, np.float32), np.zeros(4, np.int32), np.zeros(4, np.float32)


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
def test_every_listing_hides_debug_information_and_links_to_python(target):
    inside = f"triple:{triple.__code__.co_firstlineno + 1}"
    call = f"gather:{gather.__wrapped__.__code__.co_firstlineno + 4}"
    for stage in gather.compile(*ARGUMENTS, target=target).stages[1:]:
        lines, origins = listing_of(stage)
        line = inside if stage.language == "mlir" else call  # LLVM keeps only the outermost call.
        assert not re.search(r"loc\(|#loc|#di_|!dbg|!DI|\.loc\b|\.file", "\n".join(lines)), stage
        linked = [text for text, origin in zip(lines, origins, strict=True) if origin == line]
        assert any("mul" in text for text in linked), stage


def test_a_pass_that_changed_nothing_has_no_listing_of_its_own():
    (pipeline,) = pipelines_of(gather.compile(*ARGUMENTS, target="sm_80"))
    steps = {step.name: step for step in pipeline.steps}
    assert steps["insert-checks"].listing and not steps["plan-shared-memory"].listing


def test_the_static_view_keeps_markup_as_text_and_is_small():
    data, _ = gather.compile(*ARGUMENTS, target="cpu")._repr_mimebundle_()
    page = data["text/html"]
    assert "<script" not in page and "<b>bold" not in page
    assert "<script>alert('x')</script> & <b>bold</b>" in html.unescape(page)
    assert ".entry gather_kernel" in page

    model = data["application/vnd.jupyter.widget-view+json"]["model_id"]
    state = Explorer.get_manager_state()["state"][model]
    assert len(json.dumps([data, state])) < 200_000


def test_a_kernel_that_the_gpu_has_no_room_for_is_still_shown_for_the_cpu(monkeypatch):
    monkeypatch.setattr(selection, "gpu_problem", lambda: "there is none")

    @pg.kernel
    def roomy():
        pg.shared(50_000)[0] = 1

    cpu, gpu = pipelines_of(roomy.compile(target="cpu"))
    assert cpu.steps and not cpu.problem
    assert "bytes of shared memory" in gpu.problem
