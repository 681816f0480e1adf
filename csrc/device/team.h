// A team is the `kLanes` neighbouring lanes of a warp that work on one matrix.
#pragma once

#include <algorithm>
#include <cstring>

#include "device/arithmetic.h"

namespace jaxsolve {

inline constexpr int kWarpSize = 32;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int round_up(int n, int unit) { return (n + unit - 1) / unit * unit; }
constexpr int ceil_power_of_two(int n) { return n <= 1 ? 1 : 2 * ceil_power_of_two((n + 1) / 2); }

JAXSOLVE_INLINE int warp_lane() { return unsigned(simt::thread()) % kWarpSize; }
JAXSOLVE_INLINE int warp_in_block() { return unsigned(simt::thread()) / kWarpSize; }
JAXSOLVE_INLINE int warps_in_block() { return unsigned(simt::threads()) / kWarpSize; }

// All teams of a warp must call the collective operations together.
template <int kLanes>
struct Team {
  static constexpr int kPerWarp = kWarpSize / kLanes;

  static JAXSOLVE_INLINE int lane() { return unsigned(warp_lane()) % kLanes; }
  static JAXSOLVE_INLINE int index() { return unsigned(warp_lane()) / kLanes; }

  static JAXSOLVE_INLINE void sync() {
    if constexpr (kLanes > 1) simt::sync_warp();
  }

  template <typename T>
  static JAXSOLVE_INLINE T broadcast(T value, int source) {
    if constexpr (kLanes == 1) {
      return value;
    } else if constexpr (kIsComplex<T>) {
      return {broadcast(value.re, source), broadcast(value.im, source)};
    } else {
      return simt::shuffle(value, source, kLanes);
    }
  }

  // Keeps 20 bits of a double, which then takes one shuffle and not two.
  template <typename T>
  static JAXSOLVE_INLINE T rough_broadcast(T value, int source) {
    if constexpr (kIsComplex<T>) {
      return {rough_broadcast(value.re, source), rough_broadcast(value.im, source)};
    } else if constexpr (kLanes > 1 && sizeof(T) == 8) {
      uint64_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      bits = uint64_t{broadcast(uint32_t(bits >> 32), source)} << 32;
      std::memcpy(&value, &bits, sizeof bits);
      return value;
    } else {
      return broadcast(value, source);
    }
  }

  template <typename T>
  static JAXSOLVE_INLINE T sum(T value) {
    if constexpr (kIsComplex<T>) {
      return {sum(value.re), sum(value.im)};
    } else {
      return reduce(value, [](T a, T b) { return a + b; });
    }
  }

  template <typename T>
  static JAXSOLVE_INLINE T max(T value) {
    if constexpr (kLanes == kWarpSize && std::is_same_v<T, int>) {
      constexpr uint32_t kSign = 1u << 31;
      return simt::warp_max(value ^ kSign) ^ kSign;
    } else if constexpr (kLanes == kWarpSize && std::is_same_v<T, int64_t>) {
      const int own = value >> 32, high = max(own);
      return uint64_t(high) << 32 | simt::warp_max(own == high ? uint32_t(value) : 0);
    } else if constexpr (std::is_integral_v<T>) {
      return reduce(value, [](T a, T b) { return std::max(a, b); });
    } else {
      return reduce(value, [](T a, T b) { return std::fmax(a, b); });
    }
  }

  // Bit i is the vote of the team's lane i.
  static JAXSOLVE_INLINE unsigned ballot(bool vote) {
    if constexpr (kLanes == 1) {
      return vote;
    } else {
      return simt::ballot(vote) >> (index() * kLanes) & ~0u >> (kWarpSize - kLanes);
    }
  }

  static JAXSOLVE_INLINE bool any(bool vote) { return ballot(vote) != 0; }

 private:
  template <typename T, typename Combine>
  static JAXSOLVE_INLINE T reduce(T value, Combine combine) {
#pragma unroll
    for (int mask = kLanes / 2; mask > 0; mask /= 2) {
      value = combine(value, simt::shuffle_xor(value, mask));
    }
    return value;
  }
};

// One `Tile` of shared memory for each warp of a block. Warps never wait for each other.
template <typename Tile>
struct WarpTiles {
  // Small blocks pack an SM's shared memory closely.
  static constexpr int kWarps = std::clamp<int>(16384 / sizeof(Tile), 1, 4);
  static constexpr int kThreads = kWarps * kWarpSize;

  static JAXSOLVE_INLINE Tile& mine() { return simt::shared<WarpTiles>().tiles[warp_in_block()]; }
  static JAXSOLVE_INLINE int64_t warp_in_grid() { return simt::block() * kWarps + warp_in_block(); }

  Tile tiles[kWarps];
};

// Walks the warp over its teams' kRows x kColumns arrays, with neighbouring lanes on neighbouring
// entries of a row so that accesses to global memory coalesce. For each team and column j that a
// lane gets, `start(team, j)` returns the function to call with each of the lane's rows.
template <int kRows, int kColumns, int kTeams, typename Start>
JAXSOLVE_INLINE void for_each_entry(Start start) {
  constexpr unsigned kWidth = std::min(ceil_power_of_two(kColumns), kWarpSize);
  constexpr unsigned kRowStep = std::min<int>(ceil_power_of_two(kRows), kWarpSize / kWidth);
  constexpr int kTeamStep = kWarpSize / (kWidth * kRowStep);
  [[maybe_unused]] constexpr int kTeamUnroll = kRows / kRowStep <= 2 ? 4 : 1;
  const unsigned lane = warp_lane();
#pragma unroll 1
  for (int j = lane % kWidth; j < kColumns; j += kWarpSize) {
#pragma unroll kTeamUnroll
    for (int first_team = 0; first_team < kTeams; first_team += kTeamStep) {
      const int team = first_team + lane / (kWidth * kRowStep);
      if (team >= kTeams) break;
      const auto visit = start(team, j);
#pragma unroll
      for (int first_row = 0; first_row < kRows; first_row += kRowStep) {
        const int i = first_row + lane / kWidth % kRowStep;
        if (i < kRows) visit(i);
      }
    }
    if (kColumns <= kWarpSize) break;
  }
}

}  // namespace jaxsolve
