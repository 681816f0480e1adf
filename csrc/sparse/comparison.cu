// Tells whether a cached factor is that of a given matrix.
#include "device/flat_grid.h"
#include "sparse/sparse.h"

namespace jaxsolve {
namespace {

constexpr int kWordsPerThread = 16;

// 30 bits, so that the sum over the largest matrix cannot overflow.
JAXSOLVE_INLINE int64_t scramble(uint32_t word, uint64_t place) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t mixed = (place << 32 | word) * kOdd;
  return (mixed ^ mixed >> 32) * kOdd >> 34;
}

__global__ void compare_words_kernel(const uint32_t* words, const uint32_t* reference,
                                     int64_t count, Comparison* result) {
  const int64_t first = (thread_in_grid() - warp_lane()) * kWordsPerThread + warp_lane();
  int64_t differences = 0, fingerprint = 0;
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int64_t place = first + i * kWarpSize;
    if (place < count) {
      differences += words[place] != reference[place];
      fingerprint += scramble(words[place], place);
    }
  }
  differences = Team<kWarpSize>::sum(differences);
  fingerprint = Team<kWarpSize>::sum(fingerprint);
  if (warp_lane() == 0) {
    simt::atomic_add(&result->differences, differences);
    simt::atomic_add(&result->fingerprint, fingerprint);
  }
}

}  // namespace

void compare_words(simt::Stream stream, const uint32_t* words, const uint32_t* reference,
                   int64_t count, Comparison* result) {
  const int64_t warps = ceil_div(count, kWarpSize * kWordsPerThread);
  launch_threads(compare_words_kernel, warps * kWarpSize, stream, words, reference, count, result);
}

}  // namespace jaxsolve
