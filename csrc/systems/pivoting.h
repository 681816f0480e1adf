// LU factorisation of a panel with partial pivoting. A thread keeps one row from start to end.
#pragma once

#include "device/peers.h"
#include "device/scaling.h"
#include "device/shared_layout.h"
#include "systems/systems.h"
#include "triangular/substitution.h"

namespace jaxsolve {

// Whether no lane has a larger key.
JAXSOLVE_INLINE bool has_largest(uint32_t key) { return key == simt::warp_max(key); }

JAXSOLVE_INLINE bool has_largest(uint64_t key) {
  const bool leads = has_largest(uint32_t(key >> 32));
  return has_largest(leads ? uint32_t(key) : 0) && leads;
}

// The lane with the largest key. Of equal ones the first position wins, as in LAPACK.
template <typename Key>
JAXSOLVE_INLINE int leading_lane(Key key, const int& position) {
  const bool leads = has_largest(key);
  const unsigned leaders = simt::ballot(leads);
  if (__builtin_expect((leaders & (leaders - 1)) == 0, true)) return simt::highest_bit(leaders);
  return ~simt::warp_max(leads ? ~(unsigned(position) * kWarpSize + warp_lane()) : 0) % kWarpSize;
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
    // Rounds spare the instruction cache. After each, the columns rotate in the registers.
#pragma unroll 1
    for (int done = 0; done < kWidth; done += kRound) {
#pragma unroll
      for (int j = 0; j < kRound; ++j) {
        const int c = done + j;
        if (c >= width) break;
        // Each warp offers its best row whole, so that one barrier settles the step.
        Candidate* offers = of_warps_ + j % 2 * warps;
        const Bits<T> key = position >= c ? magnitude_bits(sum_of_parts(row[j])) + 1 : 0;
        if (leading_lane(key, position) == warp_lane())
          offer(offers[warp_in_block()], {key, position, source}, row, done, j);
        simt::sync_warps();
        Candidate* best = best_of(offers, warps);
        if (peers.count > 1) {
          peers.gather(*best, of_peers_);
          best = best_of(of_peers_, peers.count);
        }
        const Claim claim = best->claim;
        if (warp_lane() == c) pivot_of_lane = claim;
        position = position == claim.position ? c : position == c ? claim.position : position;
        // Below a zero pivot there is nothing to eliminate.
        if (position > c && claim.key > 1) subtract_pivot_row(row, best->entries(), done, j);
      }
      T rotated[kWidth];
#pragma unroll
      for (int j = 0; j < kWidth; ++j) rotated[j] = row[(j + kRound) % kWidth];
#pragma unroll
      for (int j = 0; j < kWidth; ++j) row[j] = rotated[j];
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
  static constexpr int kRound = kWidth > kStep ? 8 : kWidth;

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
    const Claim& claim = candidates[std::min(warp_lane(), count - 1)].claim;
    return candidates + leading_lane(warp_lane() < count ? claim.key : 0, claim.position);
  }

  // Calls `visit(start)` for each chunk from that of register j on, but for earlier rounds'
  // columns.
  template <typename Visit>
  static JAXSOLVE_INLINE void for_each_chunk(int done, int j, Visit visit) {
#pragma unroll
    for (int start = 0; start < kWidth; start += kChunkSize<T>) {
      if (start > 0 && start % kRound == 0 && start + done >= kWidth) break;
      if (start + kChunkSize<T> > j) visit(start);
    }
  }

  static JAXSOLVE_INLINE void offer(Candidate& candidate, Claim claim, const T (&row)[kWidth],
                                    int done, int j) {
    candidate.claim = claim;
    for_each_chunk(done, j, [&](int start) {
      Chunk<T> chunk;
#pragma unroll
      for (int i = 0; i < kChunkSize<T>; ++i) chunk[i] = row[start + i];
      candidate.entries().chunk(0, start) = chunk;
    });
  }

  static JAXSOLVE_INLINE void subtract_pivot_row(T (&row)[kWidth], Tile<T> pivot_row, int done,
                                                 int j) {
    for_each_chunk(done, j, [&](int start) {
      const Chunk<T> entries = pivot_row.chunk(0, start);
#pragma unroll
      for (int i = 0; i < kChunkSize<T>; ++i) {
        if (start + i == j) row[j] = Divisor<T>::of_any_size(entries[i]).divide(row[j]);
        if (start + i > j) row[start + i] = multiply_add(-row[j], entries[i], row[start + i]);
      }
    });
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

// Permutes a column beside the panel as the panel was, but leaves its new top in `rising`.
template <int kAtOnce, typename T, int kWidth, typename Entries>
JAXSOLVE_INLINE void lift_rows(const RowMoves<kWidth>& moves, const Entries& column,
                               T (&rising)[kWidth]) {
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
}

template <typename T, int kWidth, typename Entries>
JAXSOLVE_INLINE void move_rows(const RowMoves<kWidth>& moves, const Entries& column) {
  T rising[kWidth];
  lift_rows<8>(moves, column, rising);
  store_step(rising, column, 0);
}

}  // namespace jaxsolve
