// Launches in which each thread, or each warp, has one item of a flat range.
#pragma once

#include "device/team.h"

namespace jaxsolve {

inline constexpr int kFlatBlockThreads = 128;

JAXSOLVE_INLINE int64_t thread_in_grid() {
  return simt::block() * kFlatBlockThreads + simt::thread();
}

// For numbers that are not negative. A division of 64 bits takes several times as long.
JAXSOLVE_INLINE int64_t quotient(int64_t item, unsigned divisor) {
  return item >> 32 == 0 ? unsigned(item) / divisor : item / divisor;
}

// Starts at least `count` threads.
template <typename Kernel, typename... Args>
void launch_threads(Kernel kernel, int64_t count, simt::Stream stream, Args... args) {
  simt::launch(kernel, ceil_div(count, kFlatBlockThreads), kFlatBlockThreads, stream, args...);
}

}  // namespace jaxsolve
