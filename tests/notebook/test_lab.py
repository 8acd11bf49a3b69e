"""The performance lab in a real Jupyter kernel."""

import pytest

from playground.backends.nvidia import assembler

KERNEL = """\
%%kernel --quiet
FACTOR = 2

def times(value):
    return FACTOR * value

def double(x, out):
    i = pg.global_id()
    if i < len(x):
        out[i] = times(x[i])  # {comment}
"""
SWEEP = """pg.sweep(
    {{"ours": lambda n: double[pg.cdiv(n, 32), 32]}}, {{"n": range(32, 224, 32)}}, {inputs},
    reference=lambda x, out: 2 * x, seconds=0, {more}
)"""


@pytest.fixture(scope="module", autouse=True)
def defined(session):
    session.ok(KERNEL.format(comment="first"))
    session.ok("make = lambda n: (np.ones(n, 'f4'), np.zeros(n, 'f4'))\nx, out = make(64)")


def pictures(cell):
    return [each for each in cell.displays if "image/png" in each]


def test_the_magic_times_calls_as_written_and_history_keeps_each_edit(session):
    cell = session.ok("%kernel_bench double[2, 32](x, out), x + x, reference=2 * x, seconds=0")
    assert pictures(cell) and "GB/s" in cell.value and "\n  x + x: " in cell.value
    session.ok(KERNEL.format(comment="<b>second</b>"))
    session.ok("result = %kernel_bench double[2, 32](x, out=out), seconds=0")
    assert session.evaluate("result.work.nbytes, bool(out.any())") == (512, False)

    picture, words = session.ok("pg.history(double)").displays
    assert "image/png" in picture and words["text/html"].count("<pre") == 2
    assert "# first" in words["text/html"] and "# &lt;b&gt;second" in words["text/html"]


@pytest.mark.skipif(bool(assembler.problem()), reason="estimates need the assembler")
def test_the_magic_estimates_for_a_named_gpu(session):
    session.ok("result = %kernel_bench --gpu RTX 4090 double[2, 32](x, out)")
    assert session.evaluate("result.hardware") == "RTX 4090 (estimate)"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "nothing to time"),
        ("double[2, 32]", "is not called"),
        ("double(x, out)", "needs a grid"),
        ("double[2, 32](x,", "not valid Python"),
        ("x + x, second=1", "`second` is not a setting"),
        ("--gpu 'RTX 9' double[2, 32](x, out)", "no figures for a GPU called 'RTX 9'"),
        ("--gpu T4 double[2, 32](x, out), x + x", "estimates one call"),
        ("double[1, 32](x, out), reference=2 * x", "does not match the reference"),
    ],
)
def test_the_magics_mistakes_are_named(session, line, expected):
    assert expected in session.run(f"%kernel_bench {line}").error


def test_a_sweep_fills_in_live_and_ends_as_one_plot(session, monkeypatch):
    seen, receive = [], session._receive

    def watching(cell, kind, content, buffers):
        if kind == "update_display_data":
            seen.append(dict(content["data"]))
        receive(cell, kind, content, buffers)

    monkeypatch.setattr(session, "_receive", watching)
    sweep = SWEEP.format(inputs="make", more="")
    assert len(pictures(session.ok(sweep))) == 1
    assert "1 of 6" in seen[0]["text/html"]
    assert "image/png" in seen[1] and seen[1]["text/plain"].count("ours (") == 1
    cell = session.ok(f"kept = {sweep}")
    assert len(pictures(cell)) == 1 and "█" not in str(cell.displays)


def test_a_cells_kernel_travels_to_a_dask_cluster_that_loses_a_worker(session, tmp_path):
    pytest.importorskip("distributed")
    session.ok(f"""
        import os, pathlib
        from distributed import Client, LocalCluster

        mark = pathlib.Path({str(tmp_path / "died")!r})

        def dying(n):
            if n == 128 and not mark.exists():
                mark.write_text(str(os.getpid()))
                os._exit(1)
            return make(n)

        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
            scheduler_kwargs={{"dashboard": False}}, local_directory={str(tmp_path)!r},
        )
        client = Client(cluster)
    """)
    try:
        session.ok("far = " + SWEEP.format(inputs="dying", more="executor=client.get_executor()"))
        session.ok("""tuned = pg.tune(
            double, x, out, space={"block": [16, 32, 64]}, grid=2, seconds=0,
            reference=lambda x, out: 2 * x, executor=client.get_executor(), progress=False,
        )""")
    finally:
        session.ok("client.close(); cluster.close()")
    assert int((tmp_path / "died").read_text()) != session.evaluate("os.getpid()")
    found = session.evaluate("[(r['n'], r['nbytes'], r['error']) for r in far.records()]")
    assert found == [(n, 8 * n, "") for n in range(32, 224, 32)]
    assert session.evaluate("[t.parameters for t in tuned.failures]") == [{"block": 16}]
    assert session.evaluate("tuned.best['block']") in (32, 64)
