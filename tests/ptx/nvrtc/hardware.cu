// Asynchronous barriers and copies, and tensor cores, through CUDA's own headers.
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/ptx>
#include <cuda_pipeline.h>
#include <mma.h>
namespace cg = cooperative_groups;
using namespace nvcuda::wmma;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
#define TID int(threadIdx.x)
#pragma nv_diag_suppress static_var_with_dynamic_init

// Each of these kernels reverses tiles of T values, and has 2 * T threads if some only produce.
constexpr int T = 64;

KERNEL arrive_then_wait(int *out, const int *in, int tiles) {
  __shared__ Barrier barrier;
  __shared__ int tile[T];
  if (TID == 0) init(&barrier, T);
  __syncthreads();
  for (int k = 0; k < tiles; k++) {
    tile[TID] = in[k * T + TID];
    auto token = barrier.arrive();
    barrier.wait(cuda::std::move(token));
    out[k * T + TID] = tile[T - 1 - TID];
    barrier.arrive_and_wait();
  }
}

KERNEL copy_on_a_barrier(int *out, const int *in, int tiles) {
  __shared__ Barrier barrier;
  __shared__ alignas(16) int tile[T];
  auto block = cg::this_thread_block();
  if (TID == 0) init(&barrier, T);
  block.sync();
  for (int k = 0; k < tiles; k++) {
    cuda::memcpy_async(block, tile, in + k * T, cuda::aligned_size_t<16>(sizeof tile), barrier);
    barrier.arrive_and_wait();
    out[k * T + TID] = tile[T - 1 - TID];
    block.sync();
  }
}

KERNEL producers_and_consumers(int *out, const int *in, int tiles) {
  __shared__ Barrier empty[2], full[2];
  __shared__ int ring[2][T];
  if (TID < 2) init(empty + TID, 2 * T), init(full + TID, 2 * T);
  __syncthreads();
  if (TID < T) {
    for (int k = 0; k < tiles; k++) {
      empty[k % 2].arrive_and_wait();
      ring[k % 2][TID] = in[k * T + TID];
      (void)full[k % 2].arrive();
    }
    return;
  }
  (void)empty[0].arrive(), (void)empty[1].arrive();
  for (int k = 0; k < tiles; k++) {
    full[k % 2].arrive_and_wait();
    out[k * T + TID - T] = ring[k % 2][2 * T - 1 - TID];
    (void)empty[k % 2].arrive();
  }
}

KERNEL block_pipeline(int *out, const int *in, int tiles) {
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  __shared__ int ring[2][T];
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int k = 0, fetched = 0; k < tiles; k++) {
    for (; fetched < tiles && fetched < k + 2; fetched++) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, ring[fetched % 2], in + fetched * T, sizeof ring[0], pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    out[k * T + TID] = ring[k % 2][T - 1 - TID];
    pipeline.consumer_release();
  }
}

KERNEL thread_pipeline(int *out, const int *in, int tiles) {
  __shared__ int ring[2][T];
  auto pipeline = cuda::make_pipeline();
  for (int k = -1; k < tiles; k++) {
    pipeline.producer_acquire();
    if (k + 1 < tiles)
      cuda::memcpy_async(&ring[(k + 1) % 2][TID], in + (k + 1) * T + TID, sizeof(int), pipeline);
    pipeline.producer_commit();
    if (k < 0) continue;
    cuda::pipeline_consumer_wait_prior<1>(pipeline);
    __syncthreads();
    out[k * T + TID] = ring[k % 2][T - 1 - TID];
    __syncthreads();
    pipeline.consumer_release();
  }
}

KERNEL pipeline_primitives(int *out, const int *in, int tiles) {
  __shared__ int2 tile[T / 2];
  for (int k = 0; k < tiles; k++) {
    if (TID < T / 2) __pipeline_memcpy_async(tile + TID, in + k * T + 2 * TID, sizeof(int2));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[k * T + TID] = ((int *)tile)[T - 1 - TID];
    __syncthreads();
  }
}

// Blocks take turns to add to `out`. Only some barrier joins thread 0's flag to the others' data.
template <class Sync> __device__ void in_turns(int *out, const int *in, int *turn, Sync sync) {
  if (TID >= T) return;
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(*turn);
  while (TID == 0 && flag.load(cuda::memory_order_acquire) != blockIdx.x) {}
  sync();
  out[TID] += in[blockIdx.x * T + TID];
  sync();
  if (TID == 0) flag.store(blockIdx.x + 1, cuda::memory_order_release);
}
KERNEL turns_by_named_barrier(int *out, const int *in, int *turn) {
  in_turns(out, in, turn, [] { asm volatile("barrier.sync 3, 64;" ::: "memory"); });
}
KERNEL turns_by_mbarrier(int *out, const int *in, int *turn) {
  __shared__ Barrier barrier;
  if (TID == 0) init(&barrier, T);
  __syncthreads();
  in_turns(out, in, turn, [] { barrier.arrive_and_wait(); });
}

// c = a @ b + 2 * c, on square matrices, with a warp for each tile. B is stored by columns.
constexpr int SIDE = 32;
template <int M, int N, int K, class In, class Out, class Element = In>
__device__ void product(Out *c, const In *a, const In *b) {
  __shared__ alignas(32) In staged[SIDE * SIDE];
  for (int k = TID; k < SIDE * SIDE; k += blockDim.x) staged[k] = b[k];
  __syncthreads();
  int row = TID / 32 / (SIDE / N) * M, column = TID / 32 % (SIDE / N) * N;
  fragment<matrix_a, M, N, K, Element, row_major> left;
  fragment<matrix_b, M, N, K, Element, col_major> right;
  fragment<accumulator, M, N, K, Out> sum;
  load_matrix_sync(sum, c + row * SIDE + column, SIDE, mem_row_major);
  for (int k = 0; k < sum.num_elements; k++) sum.x[k] += sum.x[k];
  for (int k = 0; k < SIDE; k += K) {
    load_matrix_sync(left, a + row * SIDE + k, SIDE);
    load_matrix_sync(right, staged + column * SIDE + k, SIDE);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c + row * SIDE + column, sum, SIDE, mem_row_major);
}
#define PRODUCT(NAME, M, N, K, IN, OUT, ELEMENT) \
  KERNEL wmma_##NAME(OUT *c, const IN *a, const IN *b) { product<M, N, K, IN, OUT, ELEMENT>(c, a, b); }
PRODUCT(f16, 16, 16, 16, half, float, half)
PRODUCT(f16_sums, 32, 8, 16, half, half, half)
PRODUCT(bf16, 8, 32, 16, __nv_bfloat16, float, __nv_bfloat16)
PRODUCT(tf32, 16, 16, 8, float, float, precision::tf32)
PRODUCT(s8, 16, 16, 16, signed char, int, signed char)
PRODUCT(f64, 8, 8, 4, double, double, double)

#if __CUDA_ARCH__ >= 900
struct alignas(16) Pair { long long count, sum; };

// The hints at its end change nothing.
KERNEL wide_atomics(Pair *pairs, float4 *sums, int *scratch) {
  for (Pair guess{0, 0};;) {
    Pair found = atomicCAS(pairs, guess, Pair{guess.count + 1, guess.sum + TID});
    if (found.count == guess.count) break;
    guess = found;
  }
  if (TID == 7) pairs[2] = atomicExch(pairs + 1, Pair{TID, -TID});
  atomicAdd(sums, make_float4(1, 2, TID, 0));
  if (TID == 0) asm volatile("discard.global.L2 [%0], 128; pmevent 1;" ::"l"(scratch));
}

struct alignas(64) TensorMap { char opaque[128]; };

// Each block doubles one box. One map comes by pointer, and the other by value.
KERNEL tensor_copies(const __grid_constant__ TensorMap out, const TensorMap *in) {
  namespace ptx = cuda::ptx;
  __shared__ Barrier barrier;
  __shared__ alignas(128) int box[4 * 16];
  int corner[] = {int(blockIdx.x * 16), int(blockIdx.y * 4)};
  if (TID == 0) {
    init(&barrier, T);
    ptx::fence_proxy_async();
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, in, corner,
                              cuda::device::barrier_native_handle(barrier));
  }
  __syncthreads();
  barrier.wait(TID ? barrier.arrive() : cuda::device::barrier_arrive_tx(barrier, 1, sizeof box));
  box[TID] *= 2;
  ptx::fence_proxy_async();
  __syncthreads();
  if (TID) return;
  ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &out, corner, box);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
}
#endif
