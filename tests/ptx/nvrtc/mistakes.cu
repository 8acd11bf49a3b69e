// Each kernel has one mistake. A comment gives the kind of its error, on the line that gets it.
// All run as 2 blocks of 64 threads, on arrays of 128 ints.
#define TID int(threadIdx.x)
#define GID int(blockIdx.x * blockDim.x + threadIdx.x)

KERNEL missing_barrier(int *out, const int *in) {
  __shared__ int tile[64];
  tile[TID] = in[GID];
  out[GID] = tile[63 - TID];  // race
}

KERNEL missing_second_barrier(int *out, const int *in) {
  __shared__ int tile[64];
  for (int k = 0; k < in[2]; k++) {
    tile[TID] = in[GID] + k;  // race
    __syncthreads();
    out[GID] += tile[63 - TID];
  }
}

KERNEL missing_syncwarp(int *out, const int *in) {
  __shared__ int tile[64];
  tile[TID] = in[GID];
  out[GID] = tile[TID ^ 1];  // race
}

KERNEL shuffle_for_a_syncwarp(int *out, const int *in) {
  __shared__ int tile[64];
  tile[TID] = in[GID];
  int x = __shfl_xor_sync(~0u, TID, 1);
  out[GID] = tile[x];  // race
}

KERNEL sum_without_atomics(int *out, const int *in) {
  if (TID == 0) *out += in[GID] + 1;  // race
}

KERNEL read_after_a_swap(int *out, const int *in) {
  atomicCAS(out + GID, 0, 1);
  out[GID] = out[GID ^ 1] ? in[GID] : 0;  // race
}

KERNEL barrier_between_blocks(int *out, const int *in) {
  out[GID] = in[GID];
  __syncthreads();
  if (GID == 0) out[1] = out[127];  // race
}

KERNEL flag_set_before_the_barrier(int *out, const int *in) {
  while (TID == 0 && atomicAdd(out + 64, 0) != blockIdx.x) {}
  asm volatile("barrier.sync 3, 64;" ::: "memory");
  out[TID] += in[GID] + 1;  // race
  if (TID == 0) atomicAdd(out + 64, 1);
  asm volatile("barrier.sync 3, 64;" ::: "memory");
}

KERNEL unwritten_shared(int *out, const int *in) {
  __shared__ int tile[64];
  if (TID < 60) tile[TID] = in[GID];
  __syncthreads();
  out[GID] = tile[63 - TID];  // uninitialized
}

KERNEL unwritten_local(int *out, const int *in) {
  int items[16];
  for (int k = 0; k < in[9]; k++) items[k] = in[k];
  out[GID] = items[in[GID] % 16];  // uninitialized
}

KERNEL histogram_not_cleared(int *out, const int *in) {
  __shared__ int counts[64];
  atomicAdd(counts + in[GID] % 64, 1);  // uninitialized
  __syncthreads();
  out[GID] = counts[TID];
}

KERNEL past_an_array(int *out, const int *in) {
  int x = in[GID + 1];  // bounds
  out[GID] = x;
}

KERNEL past_shared(int *out, const int *in) {
  __shared__ int tile[64];
  tile[TID + 1] = in[GID];  // bounds
  __syncthreads();
  out[GID] = tile[TID];
}

__device__ __noinline__ void put(int *place, int x) {
  *place = x;  // bounds
}
KERNEL null_pointer_in_a_call(int *out, const int *in) { put(in[GID] == 77 ? nullptr : out + GID, 1); }

KERNEL misaligned_vector(int *out, const int *in) {
  int4 v = *(const int4 *)(in + 2);  // bounds
  out[GID] = v.x + v.y + v.z + v.w;
}

KERNEL divergent_barrier(int *out, const int *in) {
  if (TID % 2) {
    out[GID] = 1;
    __syncthreads();  // barrier
  }
  out[GID] += __shfl_xor_sync(~0u, in[GID], 1);
}

KERNEL lane_not_in_its_mask(int *out, const int *in) {
  out[GID] = __ballot_sync(0xFFFF, in[GID] & 1);  // barrier
}

KERNEL lock_never_released(int *out, const int *in) {
  while (atomicCAS(out, 0, 1)) {}  // barrier
  out[1] += in[GID];
}

KERNEL failed_assertion(int *out, const int *in) {
  assert(in[GID] != 99);  // assert
  out[GID] = 1;
}
