// Hopper's products by four warps at once, which read both factors from shared memory, and the
// barriers that go with them. tests/kernels/shim replaces this header too.
#pragma once

#include "device/simt.h"

// Only code for sm_90a has them. Other code is built for a single warp, which tells them apart.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define JAXSOLVE_HAS_WARPGROUPS
#define JAXSOLVE_WARPGROUP_BOUNDS(threads) __launch_bounds__(threads, 1)
#else
#define JAXSOLVE_WARPGROUP_BOUNDS(threads) __launch_bounds__(32)
#endif

namespace jaxsolve::simt {

template <typename... Params>
bool has_warpgroups(void (*kernel)(Params...)) {
  constexpr int kHoppersSharedBytes = 227 * 1024;
  if (current_device().shared_bytes < kHoppersSharedBytes) return false;
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
  return attributes.maxThreadsPerBlock > 32;
}

#ifdef JAXSOLVE_HAS_WARPGROUPS

// The block's dynamic shared memory, aligned for `multiply_lines`.
template <typename Storage>
__device__ __forceinline__ Storage& shared_for_products() {
  extern __shared__ __align__(1024) uint4 aligned_memory[];
  return *reinterpret_cast<Storage*>(aligned_memory);
}

// A group of four warps is left with so many registers for each thread.
template <int kLeft>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kLeft));
}
template <int kWanted>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kWanted));
}

// In shared memory. A phase ends with so many arrivals, and the next begins.
class PhaseBarrier {
 public:
  __device__ __forceinline__ void start(unsigned arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // Waits until the latest phase that is odd, or even, has ended. Phase -1 has.
  __device__ __forceinline__ void await(unsigned parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

 private:
  __device__ __forceinline__ unsigned address() { return __cvta_generic_to_shared(this); }

  uint64_t state_;
};

// sums = the sum over the terms of left * right^T, for 64 and 128 lines of 16 halves.
//
// A line is 8 chunks of 8 halves, with chunk c of line i at place c ^ i % 8, and lines start at a
// multiple of 1024 bytes. The octal digits of a term name the first of two chunks in each factor.
// Lane 4 g + t of the group's warp w gets, in sums[j], columns 8 j + 2 t and the next of rows
// 16 w + g and 16 w + g + 8.
template <int... kTerms>
__device__ __forceinline__ void multiply_lines(float (&sums)[16][4], const void* left,
                                               const void* right) {
  const auto describe = [](const void* lines, int chunk) {
    constexpr uint64_t kLayout = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | 1 << 16;
    return kLayout | (unsigned(__cvta_generic_to_shared(lines)) % (1 << 18) / 16 + chunk);
  };
#define JAXSOLVE_4(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define JAXSOLVE_16(j) JAXSOLVE_4(j), JAXSOLVE_4(j + 1), JAXSOLVE_4(j + 2), JAXSOLVE_4(j + 3)
#define JAXSOLVE_SUMS JAXSOLVE_16(0), JAXSOLVE_16(4), JAXSOLVE_16(8), JAXSOLVE_16(12)
  // Here, and not where the factors were written, since it waits for the thread's loads too.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile("wgmma.fence.sync.aligned;" : JAXSOLVE_SUMS::"memory");
  int done = 0;
  const auto add = [&](int term) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, %64, %65, adds, 1, 1, 0, 0; }"
        : JAXSOLVE_SUMS
        : "l"(describe(left, term / 8)), "l"(describe(right, term % 8)), "r"(done++));
  };
  (add(kTerms), ...);
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : JAXSOLVE_SUMS::"memory");
#undef JAXSOLVE_SUMS
#undef JAXSOLVE_16
#undef JAXSOLVE_4
}

#endif

}  // namespace jaxsolve::simt
