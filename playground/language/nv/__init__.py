"""`pg.nv`: NVIDIA's tensor cores and asynchronous copies, as typed functions for thread kernels.

Each function is one PTX instruction, and has its name. docs/hardware.md describes them.
"""

from playground.language.nv.barriers import (
    bar_sync,
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_init,
    mbarrier_wait,
)
from playground.language.nv.clusters import (
    barrier_cluster,
    barrier_cluster_arrive,
    barrier_cluster_wait,
    cluster_ctarank,
    cluster_nctarank,
    clusterid,
    fence_cluster,
    mapa,
    nclusterid,
)
from playground.language.nv.copies import cp_async, cp_async_commit_group, cp_async_wait_group
from playground.language.nv.pointers import pointer
from playground.language.nv.tma import (
    cp_async_bulk_commit_group,
    cp_async_bulk_wait_group,
    fence_proxy_async,
    tensor_map,
    tma_load,
    tma_store,
)
from playground.language.nv.warp_matrices import ldmatrix, mma, stmatrix
from playground.language.nv.warpgroup_matrices import (
    matrix_descriptor,
    wgmma,
    wgmma_commit_group,
    wgmma_fence,
    wgmma_wait_group,
)

__all__ = [
    "bar_sync",
    "barrier_cluster",
    "barrier_cluster_arrive",
    "barrier_cluster_wait",
    "cluster_ctarank",
    "cluster_nctarank",
    "clusterid",
    "cp_async",
    "cp_async_bulk_commit_group",
    "cp_async_bulk_wait_group",
    "cp_async_commit_group",
    "cp_async_wait_group",
    "fence_cluster",
    "fence_proxy_async",
    "ldmatrix",
    "mapa",
    "matrix_descriptor",
    "mbarrier_arrive",
    "mbarrier_arrive_expect_tx",
    "mbarrier_init",
    "mbarrier_wait",
    "mma",
    "nclusterid",
    "pointer",
    "stmatrix",
    "tensor_map",
    "tma_load",
    "tma_store",
    "wgmma",
    "wgmma_commit_group",
    "wgmma_fence",
    "wgmma_wait_group",
]


def __dir__() -> list[str]:
    return __all__
