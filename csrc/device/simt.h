// All that the kernels use of CUDA. tests/kernels/shim replaces this one header to run them on the
// host.
#pragma once

#include <cuda_runtime.h>
#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include <cstdint>
#include <stdexcept>
#include <string>

#include "device/error.h"
#include "device/simt_types.h"

namespace jaxsolve {

inline void check(cudaError_t error, const char* what) {
  if (error == cudaSuccess) return;
  const std::string message = std::string(what) + " failed: " + cudaGetErrorString(error);
  if (error == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw std::runtime_error(message);
}

namespace simt {

using Stream = cudaStream_t;

inline void copy_bytes(Stream stream, void* destination, const void* source, size_t bytes) {
  check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream),
        "cudaMemcpy");
}

inline void fill_bytes(Stream stream, void* memory, uint8_t value, size_t bytes) {
  check(cudaMemsetAsync(memory, value, bytes, stream), "cudaMemset");
}

// Under MPS, its multiprocessors are those of this process's share.
Device current_device();

// For tests. From now on every plan and launch keeps within these limits.
void pretend_smaller_device(int multiprocessors, int shared_bytes);

// Always the same one, since the vendor's handles stay with a stream.
Stream stream_beside(Stream stream, Urgency urgency = Urgency::kUsual);

// What is put on `waiting` from now on starts after all that `other` has been given so far.
void wait_for(Stream waiting, Stream other);

#ifdef __CUDACC__

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), Shape shape, Stream stream, Args... args) {
  if (shape.blocks == 0) return;
  if (shape.shared_bytes > 48 * 1024) {
    // Always the same limit, since another thread may be about to launch this kernel.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               current_device().shared_bytes),
          "cudaFuncSetAttribute");
  }
  cudaLaunchAttribute cooperative = {};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = checked_int(shape.blocks, "the number of thread blocks");
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream;
  config.attrs = &cooperative;
  config.numAttrs = shape.together > 1;
  check(cudaLaunchKernelEx(&config, kernel, args...), "a kernel launch");
}

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), int64_t blocks, int threads, Stream stream, Args... args) {
  launch(kernel, Shape{blocks, threads, 0}, stream, args...);
}

__device__ __forceinline__ int thread() { return threadIdx.x; }
__device__ __forceinline__ int threads() { return blockDim.x; }
__device__ __forceinline__ int64_t block() { return blockIdx.x; }

// The block's one uninitialised `Storage` in shared memory.
template <typename Storage>
__device__ __forceinline__ Storage& shared() {
  __shared__ Storage storage;
  return storage;
}

template <typename T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

// Every lane of the warp must reach each of these together.
inline constexpr unsigned kAllLanes = 0xffffffffu;
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
__device__ __forceinline__ unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

__device__ __forceinline__ uint32_t warp_max(uint32_t value) {
  return __reduce_max_sync(kAllLanes, value);
}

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

// Two numbers in half precision.
struct Halves {
  __half2 pair;

  static __device__ __forceinline__ Halves nearest(float x, float y) {
    return {__floats2half2_rn(x, y)};
  }
  __device__ __forceinline__ float first() const { return __low2float(pair); }
  __device__ __forceinline__ float second() const { return __high2float(pair); }
  __device__ __forceinline__ uint32_t bits() const {
    return reinterpret_cast<const uint32_t&>(pair);
  }
};

// As `multiply_bytes`, for 16 x 16 halves times 16 x 8.
__device__ __forceinline__ void multiply_halves(float (&sums)[4], const Halves* upper,
                                                const Halves* lower, const Halves* right) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0].bits()), "r"(lower[0].bits()), "r"(upper[1].bits()), "r"(lower[1].bits()),
        "r"(right[0].bits()), "r"(right[1].bits()));
}

// Likewise for 16 x 4 doubles times 4 x 8.
__device__ __forceinline__ void multiply_doubles(double (&sums)[4], double upper, double lower,
                                                 double right) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, "
      "%2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(right));
#else
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[i]), "+d"(sums[i + 1])
        : "d"(i == 0 ? upper : lower), "d"(right));
  }
#endif
}

__device__ __forceinline__ void sync_block() { __syncthreads(); }

// A barrier for the block that whole warps may reach at different places in the code.
__device__ __forceinline__ void sync_warps() { asm volatile("barrier.sync 0;" ::: "memory"); }

// A barrier for the block that tells whether any thread voted true.
__device__ __forceinline__ bool sync_block_any(bool vote) { return __syncthreads_or(vote); }

// A thread that observes the value also sees what the publisher saw before.
__device__ __forceinline__ void publish(unsigned* address, unsigned value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

__device__ __forceinline__ unsigned observe(const unsigned* address) {
  unsigned value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

// A barrier for several blocks. Each adds one to `arrivals`, and waits until that reaches `target`.
__device__ __forceinline__ void sync_blocks(unsigned* arrivals, unsigned target) {
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
    while (observe(arrivals) < target) {
    }
  }
  __syncthreads();
}

__device__ __forceinline__ void post(void* address, Message message) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(address), "l"(message.words[0]),
               "l"(message.words[1]));
}

__device__ __forceinline__ Message poll(const void* address) {
  Message message;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(message.words[0]), "=l"(message.words[1])
               : "l"(address));
  return message;
}

// Comes between two polls of one address.
__device__ __forceinline__ void let_others_run() {}

// Starts a copy from global to shared memory, which has landed after this thread's `await_copies`.
// A source that does not exist is not read, and gives zero. `kOnce` spares the first-level cache.
template <bool kOnce = false, typename T>
__device__ __forceinline__ void copy_async(T* destination, const T* source, bool exists) {
  const unsigned target = __cvta_generic_to_shared(destination);
  const int bytes = exists ? sizeof(T) : 0;
  if constexpr (kOnce && sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source),
                 "n"(sizeof(T)), "r"(bytes));
  }
}

__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Only as far as the second-level cache.
__device__ __forceinline__ void prefetch_far(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The address in global memory that is `count` times `bytes` further on.
template <typename T>
__device__ __forceinline__ T* advanced(T* address, unsigned count, unsigned bytes) {
  T* result;
  asm volatile("mad.wide.u32 %0, %1, %2, %3;"
               : "=l"(result)
               : "r"(count), "r"(bytes), "l"(address));
  __builtin_assume(__isGlobal(result));
  return result;
}

// Keeps the compiler from working `value` out again wherever it is used.
__device__ __forceinline__ int pinned(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ void atomic_add(int64_t* sum, int64_t term) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), term);
}

__device__ __forceinline__ unsigned take_ticket(unsigned* next) { return atomicAdd(next, 1); }

__device__ __forceinline__ void atomic_max(uint32_t* largest, uint32_t value) {
  atomicMax(largest, value);
}
__device__ __forceinline__ void atomic_max(uint64_t* largest, uint64_t value) {
  atomicMax(reinterpret_cast<unsigned long long*>(largest), value);
}

// The upper half of a product.
__device__ __forceinline__ uint32_t multiply_high(uint32_t a, uint32_t b) { return __umulhi(a, b); }
__device__ __forceinline__ uint64_t multiply_high(uint64_t a, uint64_t b) {
  return __umul64hi(a, b);
}

__device__ __forceinline__ int count_bits(unsigned bits) { return __popc(bits); }
__device__ __forceinline__ int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }
__device__ __forceinline__ int highest_bit(unsigned bits) { return 31 - __clz(bits); }
__device__ __forceinline__ int highest_long_bit(uint64_t bits) { return 63 - __clzll(bits); }

// Within an ulp or two. For a float it spares the branches of IEEE division.
__device__ __forceinline__ float rough_reciprocal(float x) {
  float result;
  asm("rcp.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
__device__ __forceinline__ double rough_reciprocal(double x) { return 1.0 / x; }

// Faster still, where the result is a normal number too.
__device__ __forceinline__ float normal_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
__device__ __forceinline__ double normal_reciprocal(double x) {
  double estimate;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
  const double error = fma(-x, estimate, 1.0);  // about 2^-20, so its cube is negligible
  return fma(estimate, fma(error, error, error), estimate);
}

__device__ __forceinline__ float rough_rsqrt(float x) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
__device__ __forceinline__ double rough_rsqrt(double x) { return rsqrt(x); }

__device__ __forceinline__ double rsqrt_to_20_bits(double x) {
  double estimate;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
  return estimate;
}

#endif  // __CUDACC__

}  // namespace simt
}  // namespace jaxsolve
