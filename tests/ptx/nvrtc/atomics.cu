// Atomics, and the ways in which threads use them to pass data to each other.
#include <cuda/atomic>
#include <cuda/semaphore>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define TID int(threadIdx.x)
#define GID int(blockIdx.x * blockDim.x + threadIdx.x)
using cuda::memory_order_acquire, cuda::memory_order_relaxed, cuda::memory_order_release;
template <class V> using Atomic = cuda::atomic_ref<V, cuda::thread_scope_device>;

template <class S, class U> __device__ void update(S *cells, S x) {
  U *bits = (U *)cells;
  atomicAdd(bits, x), atomicMin(cells + 1, x), atomicMax(cells + 2, x);
  atomicMin(bits + 3, x), atomicMax(bits + 4, x);
  atomicAnd(bits + 5, x | 0xF0), atomicOr(bits + 6, x & 0x3C), atomicXor(bits + 7, x);
  atomicAdd(bits + 9, atomicExch(bits + 8, x));
}
KERNEL in_global_32(int *cells, const int *in) { update<int, unsigned>(cells, in[GID]); }
KERNEL in_global_64(long long *cells, const long long *in) {
  update<long long, unsigned long long>(cells, in[GID]);
}
template <class S, class U> __device__ void through_shared(S *cells, const S *in) {
  __shared__ S copy[10];
  if (TID < 10) copy[TID] = cells[TID];
  __syncthreads();
  update<S, U>(copy, in[TID]);
  __syncthreads();
  if (TID < 10) cells[TID] = copy[TID];
}
KERNEL in_shared_32(int *cells, const int *in) { through_shared<int, unsigned>(cells, in); }
KERNEL in_shared_64(long long *cells, const long long *in) {
  through_shared<long long, unsigned long long>(cells, in);
}

KERNEL counters(unsigned *cells) {
  atomicInc(cells, 9), atomicDec(cells + 1, 9), atomicSub(cells + 2, 3);
  atomicAdd_block(cells + 3 + blockIdx.x, 1), atomicAdd_system(cells + 5, 2);
}

KERNEL floats(float *f, double *d, __half *h, __half2 *h2, __nv_bfloat16 *b, const int *in) {
  float x = in[GID];
  atomicAdd(f, x), atomicAdd(d, x), atomicAdd(h + TID % 2, __half(x));
  atomicAdd(h2, __floats2half2_rn(x, 1)), atomicAdd(b + TID % 2, __nv_bfloat16(x));
}

// The first guess is a plain load, as in the CUDA programming guide.
KERNEL compare_and_swap(unsigned *product, unsigned short *total, const int *in) {
  unsigned seen = *product, guess;
  do {
    guess = seen;
    seen = atomicCAS(product, guess, guess * (in[GID] | 1));
  } while (seen != guess);
  for (unsigned short old = 0, found; (found = atomicCAS(total, old, old + 3)) != old;) old = found;
}

KERNEL atomic_refs(int *cells, float *sum, unsigned char *bytes, const int *in) {
  int x = in[GID];
  Atomic<int>(cells[0]).fetch_add(x, memory_order_relaxed);
  Atomic<int>(cells[1]).fetch_max(x);
  Atomic<int> larger(cells[2]);
  for (int old = larger.load(); old < x && !larger.compare_exchange_weak(old, x);) {}
  Atomic<float>(*sum).fetch_add(x);
  Atomic<unsigned char>(bytes[TID % 4]).fetch_add(1);
}

KERNEL hash_table(int *keys, int *counts, const int *in, int size) {
  for (int key = in[GID], slot = key * 7 % size;; slot = (slot + 1) % size) {
    int found = keys[slot];
    if (found == 0) found = atomicCAS(keys + slot, 0, key);
    if (found == 0 || found == key) return void(atomicAdd(counts + slot, 1));
  }
}

KERNEL spin_lock(int *total, int *lock, const int *in) {
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *total += in[GID];
  __threadfence();
  atomicExch(lock, 0);
}

KERNEL ticket_lock(int *total, int *lock, const int *in) {
  int ticket = Atomic<int>(lock[0]).fetch_add(1, memory_order_relaxed);
  while (Atomic<int>(lock[1]).load(memory_order_acquire) != ticket) __nanosleep(20);
  *total += in[GID];
  Atomic<int>(lock[1]).store(ticket + 1, memory_order_release);
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);
KERNEL semaphore(int *total, int *, const int *in) {
  turn.acquire();
  *total += in[GID];
  turn.release();
}

__device__ int block_sum(int x) {
  __shared__ int sum;
  if (TID == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, x);
  __syncthreads();
  x = sum;
  __syncthreads();
  return x;
}

__device__ unsigned blocks_done;
KERNEL last_block(int *total, int *parts, const int *in) {
  __shared__ bool is_last;
  int sum = block_sum(in[GID]);
  if (TID == 0) {
    parts[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&blocks_done, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  sum = block_sum(TID < gridDim.x ? __ldcg(parts + TID) : 0);
  if (TID == 0) *total = sum;
}

// A scan in one pass. A tile publishes its own sum, and then the sum of all up to its end.
enum { NOTHING, OWN, INCLUSIVE };
KERNEL look_back(int *out, const int *in, int *next, volatile int *flags, int *sums) {
  __shared__ int tile, before, values[64];
  if (TID == 0) tile = atomicAdd(next, 1);
  __syncthreads();
  int x = values[TID] = in[tile * 64 + TID], own = block_sum(x);
  if (TID == 0) {
    sums[2 * tile] = own;
    __threadfence();
    flags[tile] = OWN;
    int sum = 0;
    for (int other = tile - 1, flag = OWN; other >= 0 && flag == OWN; other--) {
      while ((flag = flags[other]) == NOTHING) {}
      __threadfence();
      sum += __ldcg(sums + 2 * other + (flag == INCLUSIVE));
    }
    sums[2 * tile + 1] = sum + own, before = sum;
    __threadfence();
    flags[tile] = INCLUSIVE;
  }
  __syncthreads();
  for (int k = 0; k < TID; k++) x += values[k];
  out[tile * 64 + TID] = before + x;
}
