// CUB's primitives. A block has T threads with N items each, and works on its own tile.
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cub/warp/warp_store.cuh>
using namespace cub;

constexpr int T = 96, N = 4, TILE = T * N;
#define TID int(threadIdx.x)
#define START int(blockIdx.x * TILE)

struct Larger {
  template <class V> __device__ V operator()(V a, V b) const { return a > b ? a : b; }
};
struct Less {
  template <class V> __device__ bool operator()(V a, V b) const { return a < b; }
};
struct Differs {
  __device__ bool operator()(int a, int b) const { return a != b; }
};
struct Minus {
  __device__ int operator()(int a, int b) const { return a - b; }
};

// Adds to each item its place in the blocked arrangement. The last tile is partial.
template <BlockLoadAlgorithm L, BlockStoreAlgorithm S>
__device__ void copy(int *out, const int *in, int n) {
  using Load = BlockLoad<int, T, N, L>;
  using Store = BlockStore<int, T, N, S>;
  __shared__ union { typename Load::TempStorage load; typename Store::TempStorage store; } temp;
  int items[N], valid = n - START;
  if (valid >= TILE) Load(temp.load).Load(in + START, items);
  else Load(temp.load).Load(in + START, items, valid);
  __syncthreads();
  for (int k = 0; k < N; k++) items[k] += TID * N + k;
  if (valid >= TILE) Store(temp.store).Store(out + START, items);
  else Store(temp.store).Store(out + START, items, valid);
}
#define COPY(HOW) \
  KERNEL copy_##HOW(int *out, const int *in, int n) { copy<BLOCK_LOAD_##HOW, BLOCK_STORE_##HOW>(out, in, n); }
COPY(DIRECT) COPY(VECTORIZE) COPY(TRANSPOSE) COPY(WARP_TRANSPOSE) COPY(WARP_TRANSPOSE_TIMESLICED)

KERNEL scatter(short *out, const short *in, const int *places) {
  using Exchange = BlockExchange<short, T, N>;
  __shared__ Exchange::TempStorage temp;
  short items[N];
  int ranks[N];
  LoadDirectStriped<T>(TID, in, items);
  LoadDirectBlocked(TID, places, ranks);
  Exchange(temp).StripedToBlocked(items, items);
  __syncthreads();
  Exchange(temp).ScatterToStriped(items, items, ranks);
  StoreDirectStriped<T>(TID, out, items);
}

// Gives the tile's sum, the largest of its first `valid` items, and their sum as doubles.
template <BlockReduceAlgorithm A> __device__ void reduce(int *out, const int *in, int valid) {
  __shared__ typename BlockReduce<int, T, A>::TempStorage temp;
  __shared__ typename BlockReduce<double, T, A>::TempStorage wide;
  int items[N];
  LoadDirectBlocked(TID, in + START, items);
  int sum = BlockReduce<int, T, A>(temp).Sum(items);
  __syncthreads();
  int largest = BlockReduce<int, T, A>(temp).Reduce(in[START + TID], Larger(), valid);
  double part = BlockReduce<double, T, A>(wide).Sum(double(in[START + TID]), valid);
  out += 3 * blockIdx.x;
  if (TID == 0) out[0] = sum, out[1] = largest, out[2] = part;
}
#define REDUCE(HOW) \
  KERNEL reduce_##HOW(int *out, const int *in, int valid) { reduce<BLOCK_REDUCE_##HOW>(out, in, valid); }
REDUCE(RAKING) REDUCE(RAKING_COMMUTATIVE_ONLY) REDUCE(WARP_REDUCTIONS)

struct RunningTotal {
  long long total;
  __device__ long long operator()(long long tile) { return (total += tile) - tile; }
};

// One block goes through all the tiles.
template <BlockScanAlgorithm A> __device__ void scan(long long *out, const int *in, int tiles) {
  using Scan = BlockScan<long long, T, A>;
  __shared__ typename Scan::TempStorage temp;
  RunningTotal prefix{0};
  for (int tile = 0; tile < tiles; tile++) {
    long long items[N];
    LoadDirectBlocked(TID, in + tile * TILE, items);
    Scan(temp).ExclusiveSum(items, items, prefix);
    __syncthreads();
    StoreDirectBlocked(TID, out + tile * TILE, items);
  }
}
#define SCAN(HOW) \
  KERNEL scan_##HOW(long long *out, const int *in, int tiles) { scan<BLOCK_SCAN_##HOW>(out, in, tiles); }
SCAN(RAKING) SCAN(RAKING_MEMOIZE) SCAN(WARP_SCANS)

// Maps x to a * x + b. Composing these does not commute, and the struct has padding.
struct Affine { unsigned a; unsigned char b; };
struct Compose {
  __device__ Affine operator()(Affine f, Affine g) const {
    return {f.a * g.a, (unsigned char)(g.a * f.b + g.b)};
  }
};
KERNEL scan_structs(int *out, const int *in) {
  using Scan = BlockScan<Affine, T>;
  __shared__ Scan::TempStorage temp;
  Affine f{unsigned(in[TID]) | 1, (unsigned char)TID}, all;
  Scan(temp).InclusiveScan(f, f, Compose(), all);
  out[TID] = f.b + 256 * all.b;
}

KERNEL radix_sort_pairs(int *order, float *keys) {
  using Sort = BlockRadixSort<float, T, N, int>;
  __shared__ Sort::TempStorage temp;
  float items[N];
  int places[N];
  LoadDirectBlocked(TID, keys + START, items);
  for (int k = 0; k < N; k++) places[k] = TID * N + k;
  Sort(temp).Sort(items, places);
  StoreDirectBlocked(TID, keys + START, items);
  StoreDirectBlocked(TID, order + START, places);
}

KERNEL radix_sort_descending(short *keys) {
  using Sort = BlockRadixSort<short, T, N>;
  __shared__ Sort::TempStorage temp;
  short items[N];
  LoadDirectBlocked(TID, keys + START, items);
  Sort(temp).SortDescendingBlockedToStriped(items);
  StoreDirectStriped<T>(TID, keys + START, items);
}

// It matches keys by votes, which CUB spells `vote.ballot.sync`.
KERNEL radix_rank(int *out, const unsigned *in) {
  using Rank = BlockRadixRankMatch<T, 5, false>;
  __shared__ Rank::TempStorage temp;
  unsigned keys[] = {in[TID]};
  int ranks[1];
  Rank(temp).RankKeys(keys, ranks, BFEDigitExtractor<unsigned>(0, 5));
  out[TID] = ranks[0];
}

// It runs with 64 threads, since it needs a power of two.
KERNEL merge_sort(int *order, int *keys, int valid) {
  using Sort = BlockMergeSort<int, 64, N, int>;
  __shared__ Sort::TempStorage temp;
  int items[N], places[N];
  LoadDirectBlocked(TID, keys, items, valid);
  for (int k = 0; k < N; k++) places[k] = TID * N + k;
  Sort(temp).StableSort(items, places, Less(), valid, 1 << 30);
  StoreDirectBlocked(TID, order, places, valid);
}

template <BlockHistogramAlgorithm A> __device__ void histogram(int *out, const unsigned char *in) {
  using Histogram = BlockHistogram<unsigned char, T, N, 64, A>;
  __shared__ typename Histogram::TempStorage temp;
  __shared__ unsigned counts[64];
  unsigned char items[N];
  LoadDirectBlocked(TID, in + START, items);
  Histogram(temp).Histogram(items, counts);
  __syncthreads();
  if (TID < 64) atomicAdd(out + TID, counts[TID]);
}
KERNEL histogram_SORT(int *out, const unsigned char *in) { histogram<BLOCK_HISTO_SORT>(out, in); }
KERNEL histogram_ATOMIC(int *out, const unsigned char *in) { histogram<BLOCK_HISTO_ATOMIC>(out, in); }

KERNEL neighbours(int *out, const int *in) {
  __shared__ BlockDiscontinuity<int, T>::TempStorage temp;
  __shared__ BlockAdjacentDifference<int, T>::TempStorage other;
  int items[N], heads[N], tails[N], steps[N];
  LoadDirectBlocked(TID, in, items);
  BlockDiscontinuity<int, T>(temp).FlagHeadsAndTails(heads, tails, items, Differs());
  BlockAdjacentDifference<int, T>(other).SubtractLeft(items, steps, Minus());
  StoreDirectBlocked(TID, out, heads);
  StoreDirectBlocked(TID, out + TILE, tails);
  StoreDirectBlocked(TID, out + 2 * TILE, steps);
}

// Logical warps of W lanes. A size that is no power of two goes through shared memory.
template <int W> __device__ void in_warps(float *out, const float *in) {
  constexpr int PITCH = W & (W - 1) ? 32 : W;
  __shared__ typename WarpReduce<float, W>::TempStorage reduce[3][T / PITCH];
  __shared__ typename WarpScan<float, W>::TempStorage scan[2][T / PITCH];
  int warp = TID / PITCH, lane = TID % PITCH;
  if (lane >= W) return;
  float x = in[TID], running, before;
  bool head = lane % 3 == 0;
  float sum = WarpReduce<float, W>(reduce[0][warp]).Sum(x);
  float part = WarpReduce<float, W>(reduce[1][warp]).Reduce(x, Larger(), 5);
  float segment = WarpReduce<float, W>(reduce[2][warp]).HeadSegmentedSum(x, head);
  WarpScan<float, W>(scan[0][warp]).InclusiveSum(x, running);
  WarpScan<float, W>(scan[1][warp]).ExclusiveScan(x, before, -1e4f, Larger());
  if (lane == 0) out[TID] = sum, out[T + TID] = part;
  if (head) out[2 * T + TID] = segment;
  out[3 * T + TID] = running, out[4 * T + TID] = before;
}
KERNEL warps_of_32(float *out, const float *in) { in_warps<32>(out, in); }
KERNEL warps_of_8(float *out, const float *in) { in_warps<8>(out, in); }
KERNEL warps_of_21(float *out, const float *in) { in_warps<21>(out, in); }

KERNEL warp_sort(int *out, const int *in) {
  using Load = WarpLoad<int, N, WARP_LOAD_TRANSPOSE, 16>;
  using Sort = WarpMergeSort<int, N, 16>;
  using Store = WarpStore<int, N, WARP_STORE_TRANSPOSE, 16>;
  __shared__ Load::TempStorage load[T / 16];
  __shared__ Sort::TempStorage sort[T / 16];
  __shared__ Store::TempStorage store[T / 16];
  int warp = TID / 16, items[N];
  Load(load[warp]).Load(in + warp * 16 * N, items);
  Sort(sort[warp]).Sort(items, Less());
  Store(store[warp]).Store(out + warp * 16 * N, items);
}
