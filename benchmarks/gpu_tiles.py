"""Tile kernels on a GPU.

The ops and the six-line matmul, beside torch and Triton, on random data. Each result is checked
against torch's before it is timed.
"""

import contextlib
import functools

import harness

import playground as pg

torch, triton, tl = map(harness.optional, ("torch", "triton", "triton.language"))
compare = functools.partial(harness.compare, medians=harness.gpu_medians)
BM, BN, BK = 128, 128, 64


@pg.tile_kernel(checked=False)
def six_lines(a, b, c):
    i, j = pg.block_id(0), pg.block_id(1)
    acc = pg.zeros((BM, BN), pg.f32)
    for k in range(pg.cdiv(a.shape[1], BK)):
        acc = pg.dot(pg.load(a, (i, k), (BM, BK)), pg.load(b, (k, j), (BK, BN)), acc)
    pg.store(c, (i, j), acc.astype(c.dtype))


def six_lines_in_triton(
    a, b, c, m, n, k, BM: tl and tl.constexpr, BN: tl and tl.constexpr, BK: tl and tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        deep = step * BK + tl.arange(0, BK)
        left = tl.load(a + rows * k + deep[None, :], (rows < m) & (deep[None, :] < k), 0)
        right = tl.load(b + deep[:, None] * n + columns, (deep[:, None] < k) & (columns < n), 0)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows * n + columns, acc.to(tl.bfloat16), (rows < m) & (columns < n))


def random(*shape, dtype="bfloat16"):
    if not (torch and torch.cuda.is_available()):
        raise RuntimeError("these need a torch that was built for CUDA")
    return torch.randn(shape, device="cuda", dtype=getattr(torch, dtype))


def require_close(run, out, expected):
    out.fill_(float("nan"))
    run()
    pg.synchronize()
    error = ((out.float() - expected.float()).norm() / expected.float().norm()).item()
    assert error < (1e-2 if out.dtype == torch.bfloat16 else 1e-3), f"relative error {error:.1e}"


def matmuls():
    for full in (4096, 8192):
        n = harness.size(full, smoke=full // 16)
        a, b, c = (random(n, n) for _ in range(3))
        ours, flops = functools.partial(pg.ops.matmul, a, b, out=c), 2 * n**3
        require_close(ours, c, a @ b)
        peers = {"cuBLAS": functools.partial(torch.matmul, a, b, out=c)}
        yield compare(f"`pg.ops.matmul`, bf16, {full}", ours, peers, bar=1.0, flops=flops)

        grid, theirs = (n // BM, n // BN), None
        ours = functools.partial(six_lines[grid], a, b, c)
        require_close(ours, c, a @ b)
        if triton:
            launch = triton.jit(six_lines_in_triton)[grid]
            theirs = functools.partial(launch, a, b, c, n, n, n, BM, BN, BK)
            require_close(theirs, c, a @ b)
        what = f"The six-line matmul, bf16, {full}"
        yield compare(what, ours, {"Triton": theirs}, bar=1.0, flops=flops)


def few_tiles():
    for m, n, full in (128, 128, 65536), (16, 4096, 4096), (512, 512, 8192):
        k = harness.size(full, smoke=4096)
        a, b, c = random(m, k), random(k, n), random(m, n)
        ours = functools.partial(pg.ops.matmul, a, b, out=c)
        require_close(ours, c, a.float() @ b.float())
        peers = {"cuBLAS": functools.partial(torch.matmul, a, b, out=c)}
        what = f"`pg.ops.matmul`, bf16, {m}x{n}x{full}"
        yield compare(what, ours, peers, bar=1.0, flops=2 * m * n * k)


def bandwidth():
    x = random(harness.size(32768, smoke=64), 4096, dtype="float32")
    weight, bias = random(2, 4096, dtype="float32")
    y, total = torch.empty_like(x), random(dtype="float32")
    turned, functional = y.view(x.shape[::-1]), torch.nn.functional
    cases = {
        "softmax": (lambda: pg.ops.softmax(x, out=y), lambda: torch.softmax(x, 1), y, 2),
        "layer_norm": (
            lambda: pg.ops.layer_norm(x, weight, bias, out=y),
            lambda: functional.layer_norm(x, x.shape[1:], weight, bias),
            y,
            2,
        ),
        "sum": (lambda: pg.ops.sum(x, out=total), x.sum, total, 1),
        "transpose": (lambda: pg.ops.transpose(x, out=turned), x.T.contiguous, turned, 2),
    }
    for name, (ours, theirs, out, passes) in cases.items():
        require_close(ours, out, theirs())
        mine, peer, copy = harness.gpu_medians(ours, theirs, lambda: y.copy_(x))
        what, nbytes = f"`pg.ops.{name}` of 512 MB", passes * x.nbytes
        yield harness.row(what, mine, {"torch": peer}, bar=1.0, nbytes=nbytes, on_gpu=ours)
        copying = {"a device copy, scaled to the same bytes": copy * passes / 2}
        yield harness.row(what, mine, copying, bar=0.95, nbytes=nbytes, on_gpu=ours)


def torch_attentions(q, k, v, causal):
    """Each of torch's fused backends that can do this problem on this GPU."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def run(backend):
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    found = {}
    for name, backend in (
        ("flash", SDPBackend.FLASH_ATTENTION),
        ("cuDNN", SDPBackend.CUDNN_ATTENTION),
        ("memory-efficient", SDPBackend.EFFICIENT_ATTENTION),
    ):
        with contextlib.suppress(RuntimeError):  # Which says that it has no such kernel.
            run(backend)
            found[f"torch's {name} backend"] = functools.partial(run, backend)
    return found


def compare_attention(what, q, k, v, causal, **work):
    out, peers = torch.empty_like(q), torch_attentions(q, k, v, causal)
    ours = functools.partial(pg.ops.attention, q, k, v, causal, out=out)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    require_close(ours, out, expected)
    return compare(f"`pg.ops.attention`, bf16, {what}", ours, peers, bar=1.0, **work)


def attention():
    length = harness.size(4096, smoke=256)
    q, k, v = (random(4, 16, length, 128) for _ in range(3))
    for causal in (False, True):
        what = "4 x 16 x 4096 x 128" + ", causal" * causal
        flops = 4 * q.numel() * length // (1 + causal)
        yield compare_attention(what, q, k, v, causal, flops=flops)


def decoding():
    for heads, keys in (8, 2048), (32, 8192), (8, 131072):
        q = random(1, heads, 1, 128)
        k, v = (random(1, heads, harness.size(keys, smoke=1024), 128) for _ in range(2))
        what = f"1 query, {heads} heads of 128, {keys:,} keys"
        yield compare_attention(what, q, k, v, False, nbytes=k.nbytes + v.nbytes)


if __name__ == "__main__":
    harness.main(matmuls, few_tiles, bandwidth, attention, decoding)
