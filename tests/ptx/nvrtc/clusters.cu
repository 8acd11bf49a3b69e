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
