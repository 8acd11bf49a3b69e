// Clusters, through cooperative groups.
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

KERNEL positions(int *out) {
  cg::cluster_group cluster = cg::this_cluster();
  cg::grid_group grid = cg::this_grid();
  int *own = out + 8 * (blockIdx.y * gridDim.x + blockIdx.x);
  __shared__ int word;
  own[0] = cluster.block_rank(), own[1] = cluster.num_blocks();
  own[2] = cluster.block_index().x, own[3] = cluster.block_index().y;
  own[4] = grid.cluster_index().x, own[5] = grid.cluster_index().y;
  own[6] = grid.num_clusters();
  own[7] = cluster.query_shared_rank(cluster.map_shared_rank(&word, 4));
}

// Each block reads the shared memory of the next. `skip` leaves out one of the barriers.
KERNEL __cluster_dims__(4) rotate(int *out, const int *x, int skip) {
  cg::cluster_group cluster = cg::this_cluster();
  __shared__ int tile[64];
  int i = blockIdx.x * 64 + threadIdx.x;
  if (skip != 0) cluster.sync();
  tile[threadIdx.x] = x[i];
  if (skip > 1) cluster.sync(); else __syncthreads();
  out[i] = cluster.map_shared_rank(tile, (cluster.block_rank() + 1) % 4)[63 - threadIdx.x];
  if (skip != 2) cluster.sync();
}

// Each block of a cluster keeps 32 of the bins.
KERNEL histogram(int *counts, const int *x, int n) {
  cg::cluster_group cluster = cg::this_cluster();
  __shared__ int bins[32];
  bins[threadIdx.x] = 0;
  cluster.sync();
  for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32)
    atomicAdd(cluster.map_shared_rank(bins, x[i] / 32) + x[i] % 32, 1);
  cluster.sync();
  atomicAdd(counts + 32 * cluster.block_rank() + threadIdx.x, bins[threadIdx.x]);
}

#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
__device__ unsigned address(void *pointer) { return __cvta_generic_to_shared(pointer); }
__device__ void wait(long long *barrier, int parity) {
  PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }",
      "r"(address(barrier)), "r"(parity));
}
__device__ void arrive_in(long long *barrier, int rank) {
  PTX("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;"
      "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a]; }",
      "r"(address(barrier)), "r"(rank));
}
enum { NONE, NO_START, LATE_INIT, FREES_OWN_SLOT, NO_END, SKIPS_LAST_ROW, WIDE_MASK };

// Every block sums its cluster's rows of 32, which go through a ring of two slots. In each block,
// thread 0 multicasts one share of each row, and warp 1 adds.
KERNEL ring(int *out, const int *x, int rows, int mistake) {
  cg::cluster_group cluster = cg::this_cluster();
  __shared__ alignas(16) int slots[2][32];
  __shared__ long long full[2], empty[2];
  int t = threadIdx.x, rank = cluster.block_rank(), size = cluster.num_blocks(), share = 32 / size;
  if (mistake == LATE_INIT) cluster.sync();
  for (int s = 0; s < 2 && t == 0; s++) {
    PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(address(full + s)));
    PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(address(empty + s)),
        "r"(mistake == FREES_OWN_SLOT ? 1 : size));
    PTX("fence.mbarrier_init.release.cluster;");
  }
  __syncwarp();
  if (mistake == NO_START || mistake == LATE_INIT) __syncthreads();
  else PTX("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
  if (t == 0) {
    short mask = (1 << size + (mistake == WIDE_MASK)) - 1;
    for (int i = 0; i < rows; i++) {
      wait(empty + i % 2, i / 2 % 2 ^ 1);
      PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;", "r"(address(full + i % 2)));
      PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
          " [%0], [%1], %2, [%3], %4;", "r"(address(slots[i % 2] + rank * share)),
          "l"(x + (blockIdx.x / size * rows + i) * 32 + rank * share), "r"(4 * share),
          "r"(address(full + i % 2)), "h"(mask));
    }
  } else if (t >= 32) {
    int sum = 0;
    for (int i = 0; i < rows - (mistake == SKIPS_LAST_ROW && rank == 0); i++) {
      wait(full + i % 2, i / 2 % 2);
      sum += slots[i % 2][t - 32];
      __syncwarp();
      if (mistake == FREES_OWN_SLOT ? t - 32 == rank : t - 32 < size)
        arrive_in(empty + i % 2, t - 32);
    }
    out[blockIdx.x * 32 + t - 32] = sum;
  }
  if (mistake != NO_END) cluster.sync();
}

// Each block reads a word of the other. `late` writes it between the two halves of the barrier.
KERNEL __cluster_dims__(2) halves(int *out, int late) {
  cg::cluster_group cluster = cg::this_cluster();
  __shared__ int words[32];
  int t = threadIdx.x;
  if (late == 0) words[t] = 100 * blockIdx.x + t;
  if (late != 2) PTX("barrier.cluster.arrive;");
  if (late == 1) words[t] = 0;
  if (late == 3) PTX("barrier.cluster.arrive;");
  PTX("barrier.cluster.wait;");
  int word = cluster.map_shared_rank(words, cluster.block_rank() ^ 1)[t];
  PTX("barrier.cluster.arrive;");
  out[blockIdx.x * 32 + t] = word;
  PTX("barrier.cluster.wait;");
}
