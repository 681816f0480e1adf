// Teams whose size is chosen at run time. All lanes of a warp call each operation together.
#pragma once

#include "device/team.h"

namespace jaxsolve {

// The exponent of the least power of two that is at least `count`.
constexpr int bits_for(int64_t count) {
  int bits = 0;
  while (int64_t{1} << bits < count) ++bits;
  return bits;
}

struct Add {
  template <typename T>
  JAXSOLVE_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

// For numbers that are not negative.
struct Larger {
  template <typename T>
  JAXSOLVE_INLINE T operator()(T a, T b) const {
    return std::fmax(real(a), real(b));
  }
};

// `lanes` neighbouring lanes, a power of two.
struct LaneGroup {
  int lanes;

  JAXSOLVE_INLINE int lane() const { return warp_lane() & (lanes - 1); }

  template <typename T>
  JAXSOLVE_INLINE T broadcast(T value, int source) const {
    return Team<kWarpSize>::broadcast(value, (warp_lane() & -lanes) + source);
  }

  // Bit i is the vote of the group's lane i.
  JAXSOLVE_INLINE unsigned ballot(bool vote) const {
    return simt::ballot(vote) >> (warp_lane() & -lanes) & ~0u >> (kWarpSize - lanes);
  }

  // Combines the values of the lanes that are a multiple of `distance` apart.
  template <typename T, typename Combine>
  JAXSOLVE_INLINE T reduce(T value, Combine combine, int distance = 1) const {
#pragma unroll 1
    for (; distance < lanes; distance *= 2) {
      value = combine(value, Team<kWarpSize>::broadcast(value, warp_lane() ^ distance));
    }
    return value;
  }

  // Adds each value up over the lanes, and has one lane call `take(i, sum)` for it.
  template <typename T, int kCount, typename Take>
  JAXSOLVE_INLINE void deal_sums(T (&values)[kCount], Take take) const {
    const auto from_partner = [](T value, int distance) {
      return Team<kWarpSize>::broadcast(value, warp_lane() ^ distance);
    };
    if (lanes >= kCount) {
      // At each step a lane hands half of its values to a partner.
#pragma unroll
      for (int half = kCount / 2; half > 0; half /= 2) {
        const bool is_upper = warp_lane() & half;
#pragma unroll
        for (int i = 0; i < kCount / 2; ++i) {
          if (i >= half) continue;
          const T lower = values[i], upper = values[i + half];
          values[i] = (is_upper ? upper : lower) + from_partner(is_upper ? lower : upper, half);
        }
      }
      const T sum = reduce(values[0], Add(), kCount);
      if (lane() < kCount) take(lane(), sum);
      return;
    }
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
      for (T& value : values) value = value + from_partner(value, distance);
    }
    if (lane() > 0) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) take(i, values[i]);
  }
};

}  // namespace jaxsolve
