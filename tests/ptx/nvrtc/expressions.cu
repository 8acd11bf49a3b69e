// test_expressions.py adds a line of EXPRESSION for each row of its tables.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned;
using u64 = unsigned long long; using i128 = __int128; using u128 = unsigned __int128;
using f16 = __half; using bf16 = __nv_bfloat16; using f32 = float; using f64 = double;
using e4m3 = __nv_fp8_e4m3; using e5m2 = __nv_fp8_e5m2;

__device__ __half2 pair(f16 low, f16 high) { return {low, high}; }
__device__ __nv_bfloat162 pair(bf16 low, bf16 high) { return {low, high}; }
__device__ u128 pair(u64 low, u64 high) { return u128(high) << 64 | low; }
__device__ u64 fold(u128 x) { return u64(x) ^ u64(x >> 64); }

#define EXPRESSION(NAME, OUT, IN, ...) \
  KERNEL NAME(OUT *out, const IN *as, const IN *bs, const IN *cs) { \
    IN a = as[threadIdx.x], b = bs[threadIdx.x], c = cs[threadIdx.x]; \
    out[threadIdx.x] = OUT(__VA_ARGS__); \
  }
