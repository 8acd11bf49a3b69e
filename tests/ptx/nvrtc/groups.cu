// Cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
namespace cg = cooperative_groups;
#define TID int(threadIdx.x)

template <class Group> __device__ void collectives(Group group, int *out, int x) {
  out += 7 * TID;
  out[0] = 1000 * group.size() + group.thread_rank();
  out[1] = cg::reduce(group, x, cg::plus<int>());
  out[2] = cg::reduce(group, float(x), cg::greater<float>());
  out[3] = cg::inclusive_scan(group, x);
  out[4] = cg::exclusive_scan(group, (long long)x);
  out[5] = group.shfl(x, 0);
  group.sync();
  out[6] = group.any(x > 900) + 2 * group.all(x > -900);
}

#define TILES(SIZE) \
  KERNEL tiles_of_##SIZE(int *out, const int *in) { \
    collectives(cg::tiled_partition<SIZE>(cg::this_thread_block()), out, in[TID]); \
  }
TILES(4) TILES(32) TILES(64) TILES(128)

KERNEL labelled(int *out, const int *in) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  collectives(cg::labeled_partition(warp, in[TID] & 3), out, in[TID]);
}

KERNEL binary(int *out, const int *in) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  collectives(cg::binary_partition(warp, in[TID] > 300), out, in[TID]);
}

// One atomic for all the lanes that happen to be together.
KERNEL keep_positive(int *out, int *count, const int *in) {
  if (in[TID] <= 0) return;
  auto group = cg::coalesced_threads();
  int first = cg::invoke_one_broadcast(group, [&] { return atomicAdd(count, group.size()); });
  out[first + group.thread_rank()] = in[TID];
}

KERNEL tile_of_run_time_size(int *out, const int *in, int size) {
  __shared__ int values[128];
  cg::thread_group tile = cg::tiled_partition(cg::this_thread_block(), size);
  values[TID] = in[TID];
  tile.sync();
  out[TID] = values[TID + size - 1 - 2 * tile.thread_rank()];
}

KERNEL copy_and_reverse(int *out, const int *in, int n) {
  __shared__ alignas(16) int tiles[2][256];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, tiles[0], in, cuda::aligned_size_t<16>(sizeof tiles[0]));
  cg::memcpy_async(block, tiles[1], in + 256, sizeof(int) * (n - 256));
  cg::wait_prior<1>(block);
  for (int k = TID; k < 256; k += blockDim.x) out[n - 1 - k] = tiles[0][255 - k];
  cg::wait(block);
  for (int k = TID; k < n - 256; k += blockDim.x) out[k] = tiles[1][n - 257 - k];
}

KERNEL grid_stencil(int *a, int *b, int steps) {
  auto grid = cg::this_grid();
  int i = grid.thread_rank(), n = grid.size();
  for (int step = 0; step < steps; step++) {
    b[i] = a[i] + a[(i + 70) % n];
    grid.sync();
    int *other = a;
    a = b, b = other;
  }
}
