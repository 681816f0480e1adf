// All that the kernels use of CUDA. tests/shim replaces this one header to run them on the host.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "common/error.h"

namespace jaxsolve {

inline void check(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string(what) + " failed: " + cudaGetErrorString(error));
}

namespace simt {

using Stream = cudaStream_t;

inline void fill_bytes(Stream stream, void* memory, uint8_t value, size_t bytes) {
  check(cudaMemsetAsync(memory, value, bytes, stream), "cudaMemset");
}

#ifdef __CUDACC__

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), int64_t blocks, int threads, Stream stream, Args... args) {
  if (blocks == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = checked_int(blocks, "the number of thread blocks");
  config.blockDim = threads;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, args...), "a kernel launch");
}

__device__ __forceinline__ int thread() { return threadIdx.x; }
__device__ __forceinline__ int64_t block() { return blockIdx.x; }

// The block's one uninitialised `Storage` in shared memory.
template <typename Storage>
__device__ __forceinline__ Storage& shared() {
  __shared__ Storage storage;
  return storage;
}

// Every lane of the warp must reach each of these together.
inline constexpr unsigned kAllLanes = 0xffffffffu;
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
__device__ __forceinline__ unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

template <typename T>
__device__ __forceinline__ T shuffle(T value, int source, int width) {
  return __shfl_sync(kAllLanes, value, source, width);
}

template <typename T>
__device__ __forceinline__ T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}

// sums += left * right on the INT8 tensor cores, for 16 x 32 bytes times 32 x 8 unsigned bytes.
// Lane 4 g + t holds sums (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). It gives a quarter
// of left's rows g and g + 8 (`upper` and `lower`), and the same quarter of right's column g.
template <bool kSignedLeft>
__device__ __forceinline__ void multiply_bytes(int32_t (&sums)[4], const uint32_t* upper,
                                               const uint32_t* lower, const uint32_t* right) {
#define JAXSOLVE_MMA(left_type)                                                 \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." left_type                        \
      ".u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])              \
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(right[0]), "r"(right[1]))
  if constexpr (kSignedLeft) {
    JAXSOLVE_MMA("s8");
  } else {
    JAXSOLVE_MMA("u8");
  }
#undef JAXSOLVE_MMA
}

__device__ __forceinline__ void sync_block() { __syncthreads(); }

// A barrier for the block that tells whether any thread voted true.
__device__ __forceinline__ bool sync_block_any(bool vote) { return __syncthreads_or(vote); }

// Starts a copy from global to shared memory, which has landed after this thread's `await_copies`.
// A source that does not exist is not read, and gives zero.
template <typename T>
__device__ __forceinline__ void copy_async(T* destination, const T* source, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(
                   unsigned(__cvta_generic_to_shared(destination))),
               "l"(source), "n"(sizeof(T)), "r"(exists ? int(sizeof(T)) : 0));
}

__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void atomic_add(int64_t* sum, int64_t term) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), term);
}

// The upper half of a product.
__device__ __forceinline__ uint32_t multiply_high(uint32_t a, uint32_t b) { return __umulhi(a, b); }
__device__ __forceinline__ uint64_t multiply_high(uint64_t a, uint64_t b) {
  return __umul64hi(a, b);
}

__device__ __forceinline__ int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }
__device__ __forceinline__ int highest_bit(unsigned bits) { return 31 - __clz(bits); }

// Within an ulp or two, without the branches of IEEE division. The argument is a normal number.
__device__ __forceinline__ float rough_reciprocal(float x) {
  float result;
  asm("rcp.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
__device__ __forceinline__ double rough_reciprocal(double x) { return 1.0 / x; }

__device__ __forceinline__ float rough_rsqrt(float x) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
__device__ __forceinline__ double rough_rsqrt(double x) { return rsqrt(x); }

#endif  // __CUDACC__

}  // namespace simt
}  // namespace jaxsolve
