// LU factorisation of a panel with partial pivoting. A thread keeps one row from start to end.
#pragma once

#include "device/peers.h"
#include "device/scaling.h"
#include "device/shared_layout.h"
#include "systems/systems.h"
#include "triangular/substitution.h"

namespace jaxsolve {

// The first lane with the largest key.
JAXSOLVE_INLINE int leading_lane(uint32_t key) {
  return simt::lowest_bit(simt::ballot(key == simt::warp_max(key)));
}

JAXSOLVE_INLINE int leading_lane(uint64_t key) {
  const uint32_t high = key >> 32;
  const bool leads = high == simt::warp_max(high);
  const uint32_t low = leads ? uint32_t(key) : 0, largest = simt::warp_max(low);
  return simt::lowest_bit(simt::ballot(leads && low == largest));
}

template <typename T, int kWidth>
class PivotedPanel {
 public:
  constexpr PivotedPanel(SharedLayout& layout, int warps, int peers)
      : moves(layout.take<RowMoves<kWidth>>(1)),
        of_warps_(layout.take<Candidate>(2 * warps)),
        of_peers_(layout.take<Candidate>(peers > 1 ? peers : 0)) {}

  RowMoves<kWidth>* moves;  // right in the first block, once it has met at a barrier

  struct Outcome {
    int position;  // of this thread's row, or negative
    Status status;
    int exchange;  // the position that the lane's step took its row from
  };

  // For the block's first `warps` warps. `source` is the row's place in the panel, or negative for
  // a thread that has none. `first` counts the pivots before the panel.
  JAXSOLVE_INLINE Outcome eliminate(T (&row)[kWidth], int source, int width, int first, int warps,
                                    Peers peers = {}) const {
    int position = source;
    Claim pivot_of_lane = {};
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      if (c >= width) break;
      // Each warp offers its best row whole, so that one barrier settles the step.
      Candidate* offers = of_warps_ + c % 2 * warps;
      const Bits<T> key = position >= c ? magnitude_bits(sum_of_parts(row[c])) + 1 : 0;
      if (leading_lane(key) == warp_lane()) {
        offers[warp_in_block()].claim = {key, position, source};
        offers[warp_in_block()].entries().write(0, row, c);
      }
      simt::sync_warps();
      Candidate* best = best_of(offers, warps);
      if (peers.count > 1) {
        peers.gather(*best, of_peers_);
        best = best_of(of_peers_, peers.count);
      }
      if (warp_lane() == c) pivot_of_lane = best->claim;
      const int vacated = best->claim.position;
      position = position == vacated ? c : position == c ? vacated : position;
      // Below a zero pivot there is nothing to eliminate.
      if (position > c && best->claim.key > 1) subtract_pivot_row(row, best->entries(), c);
    }
    if (simt::thread() < kWidth) {
      const bool moved = simt::thread() < width;
      moves->sources[simt::thread()] = moved ? pivot_of_lane.source : simt::thread();
      moves->destinations[simt::thread()] = moved ? position : simt::thread();
    }
    return {position, judge(pivot_of_lane.key - 1, width, first), pivot_of_lane.position};
  }

  // For the block's other warps. racecheck reports false hazards after a barrier that leaves some
  // out.
  static JAXSOLVE_INLINE void stand_by(int width) {
#pragma unroll 1
    for (int c = 0; c < width; ++c) simt::sync_warps();
  }

 private:
  struct alignas(16) Claim {
    Bits<T> key;
    int position, source;
  };

  struct Candidate {
    Claim claim;
    T row[kWidth];

    JAXSOLVE_INLINE Tile<T> entries() { return {row, 0}; }
  };

  static JAXSOLVE_INLINE Candidate* best_of(Candidate* candidates, int count) {
    return candidates + leading_lane(warp_lane() < count ? candidates[warp_lane()].claim.key : 0);
  }

  static JAXSOLVE_INLINE void subtract_pivot_row(T (&row)[kWidth], Tile<T> pivot_row, int c) {
    constexpr int kSize = kChunkSize<T>;
#pragma unroll
    for (int j = 0; j < kWidth; j += kSize) {
      if (j + kSize <= c) continue;
      const Chunk<T> entries = pivot_row.chunk(0, j);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (j + i == c) row[c] = Divisor<T>::of_any_size(entries[i]).divide(row[c]);
        if (j + i > c) row[j + i] = multiply_add(-row[c], entries[i], row[j + i]);
      }
    }
  }

  // Lane c gives the size of pivot c.
  static JAXSOLVE_INLINE Status judge(Bits<T> size, int width, int first) {
    const bool exists = warp_lane() < width;
    const unsigned zero = simt::ballot(exists && size < magnitude_bits(Limits<T>::min()));
    const unsigned huge = simt::ballot(exists && size > magnitude_bits(Limits<T>::max()));
    if ((zero | huge) == 0) return kOk;
    const int c = simt::lowest_bit(zero | huge);
    return zero >> c & 1 ? at_pivot(kSingular, first + c + 1) : kNotFinite;
  }

  Candidate *of_warps_, *of_peers_;
};

// Permutes a column beside the panel as the panel was. All reads can be in flight together.
template <typename T, int kWidth, typename Entries>
JAXSOLVE_INLINE void move_rows(const RowMoves<kWidth>& moves, const Entries& column) {
  constexpr int kAtOnce = 8;
  T rising[kWidth];
#pragma unroll
  for (int c = 0; c < kWidth; ++c) rising[c] = column.get(moves.sources[c]);
#pragma unroll
  for (int first = 0; first < kWidth; first += kAtOnce) {
    T sinking[kAtOnce];
    load_step(sinking, column, first);
#pragma unroll
    for (int c = 0; c < kAtOnce; ++c) {
      const int destination = moves.destinations[first + c];
      if (destination >= kWidth) column.set(destination, sinking[c]);
    }
  }
  store_step(rising, column, 0);
}

}  // namespace jaxsolve
