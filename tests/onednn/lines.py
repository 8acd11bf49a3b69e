"""Builds log lines for the tests."""

import playground as pg

HEADER = "onednn_verbose,v1,info,oneDNN v3.8.0 (commit N/A)\n"


def tensors(tag="ab", **dtypes):
    """Descriptors with one tag. A trailing underscore lets a name repeat."""
    return " ".join(f"{arg.rstrip('_')}:{dt}::blocked:{tag}::f0" for arg, dt in dtypes.items())


MATMUL = tensors(src="f32", wei="f32", dst="f32")


def line(
    kind="matmul",
    mds=MATMUL,
    attrs="",
    aux="",
    shapes="2x4:4x12",
    time="0.5",
    operation="exec",
    engine="cpu",
    impl="jit:any",
    prop="undef",
):
    fields = [operation, engine, kind, impl, prop, mds, attrs, aux, shapes, *[time] * bool(time)]
    return ",".join(["onednn_verbose,v1,primitive", *fields]) + "\n"


def only(text):
    """The one entry in `text`, which must survive being printed and read again."""
    log = pg.verbose.parse(text)
    assert log.skipped == []
    [entry] = log.entries
    [again] = pg.verbose.parse(str(entry)).entries
    assert (again, hash(again), str(again)) == (entry, hash(entry), str(entry))
    assert (again.time_ms, again.timestamp_ms) == (entry.time_ms, entry.timestamp_ms)
    return entry


def entry(*args, **kwargs):
    return only(line(*args, **kwargs))
