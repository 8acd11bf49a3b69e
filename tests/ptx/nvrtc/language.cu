// What C++ allows: calls, control flow, and variables in each state space.
#define TID int(threadIdx.x)
#define CALLED __device__ __noinline__

struct Mixed { char c; double d; short s[3]; float f; };

CALLED Mixed shifted(Mixed m, int by) {
  m.c += by, m.d *= by, m.s[by % 3] = by, m.f -= by;
  return m;
}
KERNEL structs_by_value(double *out, Mixed m, signed char small, bool flag, float4 v) {
  Mixed n = shifted(m, TID);
  out[TID] = n.c + n.d + n.s[0] + 2 * n.s[1] + 3 * n.s[2] + n.f + (flag ? small : 0) + v.x * v.w;
}

struct Table { int entries[8]; };
CALLED int look_up(const Table &table, int k) { return table.entries[k % 8]; }
KERNEL indexed_parameters(int *out, const __grid_constant__ Table fixed, Table copied) {
  copied.entries[TID % 8] += 1000;
  out[TID] = look_up(fixed, TID) + copied.entries[TID / 2 % 8];
}

CALLED signed char narrow(unsigned char a, short b, bool negate) { return negate ? -(a + b) : a + b; }
CALLED float4 spread(float2 v) { return {v.x, v.y, v.x + v.y, v.x * v.y}; }
KERNEL small_arguments(int *out) {
  float4 v = spread({float(TID), 3});
  out[TID] = narrow(TID * 7, -TID, TID & 1) + int(v.x + v.y + v.z + v.w);
}

CALLED int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
CALLED int pong(int n, int *depth);
CALLED int ping(int n, int *depth) {
  int mine = *depth + 1;
  return n ? pong(n - 1, &mine) + mine : *depth;
}
CALLED int pong(int n, int *depth) { return n ? 2 * ping(n - 1, depth) : -1; }
KERNEL recursion(int *out) {
  int depth = 0;
  out[TID] = 1000 * fibonacci(TID % 9) + ping(TID % 7, &depth);
}

CALLED int add(int a, int b) { return a + b; }
CALLED int subtract(int a, int b) { return a - b; }
CALLED int multiply(int a, int b) { return a * b; }
__device__ int (*operations[])(int, int) = {add, subtract, multiply};
KERNEL function_pointers(int *out, const int *in) { out[TID] = operations[TID % 3](in[TID], TID); }

struct Shape {
  __device__ virtual int area() const = 0;
  __device__ virtual int scaled(int k) const { return k * area(); }
};
struct Square : Shape {
  int side;
  __device__ Square(int side) : side(side) {}
  __device__ int area() const override { return side * side; }
};
struct Strip : Shape {
  int length;
  __device__ Strip(int length) : length(length) {}
  __device__ int area() const override { return 2 * length; }
  __device__ int scaled(int k) const override { return k + area(); }
};
CALLED int measure(const Shape *shape) { return shape->scaled(3); }
KERNEL virtual_calls(int *out, const int *in) {
  Square square(in[TID]);
  Strip strip(in[TID]);
  out[TID] = measure(in[TID] & 1 ? (Shape *)&square : &strip);
}

// A stack machine, whose program each thread enters at its own place.
KERNEL interpreter(int *out, const int *program, int n) {
  int a = TID, b = 1;
  for (int pc = TID % 5; pc < n; pc++) {
    switch (program[pc]) {
      case 0: a += b; break;
      case 1: b ^= a;  // Falls through.
      case 2: a -= 7; break;
      case 3: if (a & 1) continue; b += 3; break;
      case 4: a = a * 3 % 1001; break;
      case 5: if (a % 13 == 0) goto done; break;
      case 6: pc += b & 1; break;
      case 7: b = a >> 1; break;
      case 8: a |= 16; break;
      case 9: b -= a; break;
      default: a = -a;
    }
    a &= 1023;
  }
done:
  out[TID] = a + b;
}

// The loop has two ways in.
KERNEL irreducible(int *out, const int *in) {
  int x = in[TID], steps = 0;
  if (x & 1) goto odd;
even:
  out[TID] += x;
  x /= 2, steps++;
  if (x % 2 == 0) goto even;
odd:
  if (x == 1) { out[TID] += steps; return; }
  x = 3 * x + 1, steps += 100;
  goto even;
}

// Each lane leaves the loop at its own time, and the rest go on passing values round.
KERNEL shrinking_warp(int *out) {
  __shared__ int ring[64];
  int lane = TID % 32, x = TID;
  for (int last = 31; last >= lane; last--) {
    unsigned mask = ~0u >> (31 - last);
    ring[TID] = x;
    __syncwarp(mask);
    x += ring[TID - lane + (lane + 1) % (last + 1)] % 5;
    __syncwarp(mask);
  }
  out[TID] = x;
}

KERNEL shuffle_on_both_sides(int *out, const int *in) {
  int x = in[TID];
  if (x & 1) out[TID] = 3 * __shfl_xor_sync(~0u, x, 1);
  else out[TID + 64] = __shfl_xor_sync(~0u, x + 1, 2);
}

KERNEL early_return(int *out, const int *in, int n) {
  __shared__ int tile[96];
  if (TID >= n) return;
  tile[TID] = in[TID];
  __syncthreads();
  out[TID] = tile[n - 1 - TID];
}

CALLED int block_sum(int x) {
  __shared__ int parts[64];
  parts[TID] = x;
  for (int half = 32; half; half /= 2) {
    __syncthreads();
    if (TID < half) parts[TID] += parts[TID + half];
  }
  __syncthreads();
  x = parts[0];
  __syncthreads();
  return x;
}
KERNEL barriers_in_calls(int *out, const int *in) { out[TID] = block_sum(in[TID] * block_sum(TID)); }

// The way that reductions were written before there were shuffles.
KERNEL volatile_reduction(int *out, const int *in) {
  __shared__ volatile int parts[64];
  int x = parts[TID] = in[TID];
  __syncthreads();
  if (TID >= 32) return;
  for (int half = 32; half; half /= 2) {
    x += parts[TID + half];
    __syncwarp();
    parts[TID] = x;
    __syncwarp();
  }
  if (TID == 0) *out = x;
}

KERNEL barrier_votes(int *out, const int *in) {
  int x = in[TID], rounds = 0;
  out[TID] = __syncthreads_count(x > 50) + 100 * !!__syncthreads_and(x >= 0);
  while (__syncthreads_or(x)) x /= 2, rounds++;
  out[TID] += 1000 * rounds;
}

KERNEL warp_votes(unsigned *out, const int *in) {
  int x = in[TID], same;
  out += 10 * TID;
  out[0] = __ballot_sync(~0u, x > 2);
  out[1] = !!__any_sync(~0u, x == 4) + 2 * !!__all_sync(~0u, x < 4) + 4 * !!__uni_sync(~0u, x < 9);
  out[2] = __match_any_sync(~0u, (long long)x << 40);
  out[3] = __match_all_sync(~0u, TID / 32, &same) + same;
  out[4] = __reduce_add_sync(out[2], TID);
  out[5] = __reduce_min_sync(~0u, x - 1) + __reduce_xor_sync(~0u, unsigned(x));
  out[6] = __shfl_up_sync(~0u, x, 3, 8);
  out[7] = __shfl_down_sync(~0u, double(x), 5, 16);
  out[8] = __shfl_sync(~0u, x, TID + 1, 4);
  out[9] = __popc(__activemask()) > 0;
}

KERNEL local_arrays(int *out, const int *in) {
  int items[12];
  for (int k = 0; k < 12; k++) {
    int x = in[12 * TID + k], j = k;
    for (; j && items[j - 1] > x; j--) items[j] = items[j - 1];
    items[j] = x;
  }
  memcpy(out + 12 * TID, items, sizeof items);
}

struct Node { int value; const Node *next; };
__constant__ short weights[2][3] = {{1, -2, 3}, {4}};
__constant__ Mixed preset = {'a', 2.5, {7, 8, 9}, -1.5f};
__device__ Node tail = {30, nullptr}, middle = {20, &tail}, head = {10, &middle};
__device__ const char *words[] = {"zero", "one"};
__device__ float scales[] = {0.5f, 4};
__device__ float *last_scale = &scales[1];
__device__ int launches;
KERNEL variables(int *out) {
  int x = weights[TID % 2][TID % 3] + preset.s[TID % 3] + int(preset.d * *last_scale);
  for (const Node *node = &head; node; node = node->next) x += node->value;
  out[TID] = x + words[TID % 2][TID % 3] + 1000 * launches;
  __syncthreads();
  if (TID == 0) launches++;
}

__constant__ int primes[4] = {2, 3, 5, 7};
CALLED int describe(const int *p) {
  return *p + 1000 * (__isGlobal(p) + 2 * __isShared(p) + 3 * __isLocal(p) + 4 * __isConstant(p));
}
KERNEL generic_pointers(int *out, const int *in) {
  __shared__ int tile[64];
  int mine = -TID;
  tile[TID] = 2 * TID;
  const int *pointers[] = {in + TID, tile + TID, &mine, primes + TID / 4 % 4};
  out[TID] = describe(pointers[TID % 4]);
}

// A 3D block in a 2D grid reverses its values, through both kinds of shared memory.
KERNEL dynamic_shared(double *out, const double *in) {
  extern __shared__ double values[];
  __shared__ char signs[30];
  int n = blockDim.x * blockDim.y * blockDim.z;
  int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int start = (blockIdx.y * gridDim.x + blockIdx.x) * n;
  short *places = (short *)(values + n);
  values[t] = in[start + t], places[t] = n - 1 - t, signs[t] = t % 2;
  __syncthreads();
  out[start + t] = values[places[t]] + signs[n - 1 - t];
}

KERNEL cache_hints(int4 *out, const int4 *__restrict__ in) {
  int4 a = __ldg(in + TID), b = __ldcs(in + TID), c = __ldcg(in + TID), d = __ldlu(in + TID);
  __stcs(out + TID, make_int4(a.w, b.z, c.y, d.x));
}

KERNEL printing(long long big) {
  if (TID == 1)
    printf("%d|%5u|%-4x|%lld|%c|%s|%.2f|%e|%03hd|%%\n", -TID, 7u, 255, big, 'z', words[TID], 2.5f, 1e10, short(5));
}

KERNEL asserting(int *out, int n) {
  assert(TID < n);
  out[TID] = 1;
}
