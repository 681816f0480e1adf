// Sums and maxima over the threads of a block.
#pragma once

#include "device/lane_group.h"

namespace jaxsolve {

// A kernel that also has dynamic shared memory must take this from there.
using WarpTotals = Pack<double, kWarpSize>;

// No value is negative, unless they are added. Every thread gets the result.
template <typename R, typename Combine>
JAXSOLVE_INLINE R total_through(WarpTotals& of_warps, R value, Combine combine) {
  const LaneGroup warp = {kWarpSize};
  value = warp.reduce(value, combine);
  simt::sync_block();
  if (warp_lane() == 0) of_warps[warp_in_block()] = value;
  simt::sync_block();
  return warp.reduce(warp_lane() < simt::threads() / kWarpSize ? R(of_warps[warp_lane()]) : R(0),
                     combine);
}

template <typename R, typename Combine>
JAXSOLVE_INLINE R block_total(R value, Combine combine) {
  return total_through(simt::shared<WarpTotals>(), value, combine);
}

// Calls `visit(i)` for each i below n, in one of the block's threads.
template <typename Visit>
JAXSOLVE_INLINE void for_each_in_block(int n, Visit visit) {
#pragma unroll 2
  for (int i = simt::thread(); i < n; i += simt::threads()) visit(i);
}

// Calls `use(i, load(i))` over a range, with several loads in flight whatever `use` writes.
template <typename Load, typename Use>
JAXSOLVE_INLINE void load_ahead(int first, int end, int step, Load load, Use use) {
  using Value = decltype(load(0));
  constexpr int kAtOnce = sizeof(Value) <= 8 ? 8 : 4;
#pragma unroll 1
  for (; first < end; first += kAtOnce * step) {
    Value values[kAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (first + k * step < end) values[k] = load(first + k * step);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (first + k * step < end) use(first + k * step, values[k]);
    }
  }
}

template <typename R, typename Combine, typename Term>
JAXSOLVE_INLINE R block_total(int n, Combine combine, Term term,
                              WarpTotals& of_warps = simt::shared<WarpTotals>()) {
  R joined = 0;
  for_each_in_block(n, [&](int i) { joined = combine(joined, R(term(i))); });
  return total_through(of_warps, joined, combine);
}

inline constexpr int kMaxVectorThreads = 512;

// For a block that works on vectors of length n.
constexpr int vector_threads(int n) {
  return std::min(round_up(ceil_div(n, 2), kWarpSize), +kMaxVectorThreads);
}

}  // namespace jaxsolve
