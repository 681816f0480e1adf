// Householder QR of a panel in registers. A team has a lane for each column and holds `kPanelWidth`
// rows, and as many teams as it takes lie below each other.
//
// At each step a lane's rows rotate by one register. The pivot row is then always the first of the
// top team, which retires it to shared memory, and the steps can be a loop.
#pragma once

#include "device/householder.h"
#include "device/lane_group.h"
#include "device/peers.h"
#include "device/scaling.h"
#include "device/shared_layout.h"
#include "qr/qr.h"

namespace jaxsolve {

// The exponent of a larger size to work at, which keeps the squares of light rows from underflow.
template <typename R>
inline constexpr int kHouseholderLift = Limits<R>::max_exponent * 5 / 16;

// Columns start at unit size or more, so what is dropped is far below their rounding errors. A tail
// whose square underflows still counts beside a larger head: it may hold light rows.
template <typename T>
JAXSOLVE_INLINE bool is_worth_reflecting(T head, Real<T> tail_square) {
  return !(norm_squared(head) + tail_square < Limits<T>::min() / Limits<T>::epsilon());
}

// Turns V^H x, with an entry in each lane, into the w of H x = x - V w, or of H^H x.
// `overlap(k)` is the lane's entry in row k of the overlaps.
template <typename T, typename Overlap>
JAXSOLVE_INLINE T reflector_weight(LaneGroup team, int width, bool adjoint, T y, Overlap overlap) {
  const int j = team.lane();
  const T tau = j >= width ? T(0) : adjoint ? conj(overlap(j)) : overlap(j);
#pragma unroll 4
  for (int step = 0; step < width - 1; ++step) {
    const int k = adjoint ? step : width - 1 - step;
    const bool waits = j < width && (adjoint ? j > k : j < k);
    const T entry = waits ? overlap(k) : T(0), weight = team.broadcast(tau * y, k);
    y = multiply_add(-conj(entry), weight, y);
  }
  return tau * y;
}

// A part of a sum down a column, and the entry in the pivot's row, which only its owner has.
template <typename T>
struct Shares {
  T sum, of_top;
};

// How a block's threads cover its rows. A warp that a matrix does not fill takes several.
struct TeamGrid {
  int lane_bits, span_bits;  // of a team, and of a matrix within one warp
  int warps;

  template <typename T>
  static TeamGrid covering(int rows, int columns) {
    const int lane_bits = bits_for(columns);
    const int64_t lanes = ceil_div(rows, kPanelWidth<T>) << lane_bits;
    return {lane_bits, std::min(bits_for(lanes), 5), int(ceil_div(lanes, kWarpSize))};
  }

  constexpr int threads() const { return warps * kWarpSize; }
  constexpr int members() const { return kWarpSize >> span_bits; }
  constexpr int teams() const { return threads() >> lane_bits; }
};

template <typename T>
class HouseholderPanel {
 public:
  using R = Real<T>;
  static constexpr int kRows = kPanelWidth<T>;

  struct Storage {
    Tile<T> vectors;    // a row for each team
    T *top, *overlaps;  // a square for each member
    T* of_warps;        // two sets, which take turns: the top team's values, then each warp's sums
    Shares<T>*of_block, *of_peers;

    constexpr Storage(SharedLayout& layout, TeamGrid grid, int peers)
        : vectors{layout.take<T>(grid.teams() * Tile<T>::pitch_for(kRows)),
                  Tile<T>::pitch_for(kRows)},
          top(layout.take<T>(grid.members() * square_size(grid))),
          overlaps(layout.take<T>(grid.members() * square_size(grid))),
          of_warps(layout.take<T>(grid.warps > 1 ? 2 * (grid.warps + 1) * kWarpSize : 0)),
          of_block(layout.take<Shares<T>>(kRows)),
          of_peers(layout.take<Shares<T>>(peers > 1 ? peers * kRows : 0)) {}
  };

  // After `reduce`, entry i belongs to row `row_of(i)`, and times `scale` is that of V.
  T entries[kRows];
  T scale = T(0);

  JAXSOLVE_INLINE HouseholderPanel(TeamGrid grid, int width, Peers peers = {})
      : grid_(grid),
        width_(width),
        peers_(peers),
        storage_(SharedLayout::place<Storage>(grid, peers.count)) {}

  JAXSOLVE_INLINE LaneGroup team() const { return {1 << grid_.lane_bits}; }
  JAXSOLVE_INLINE LaneGroup span() const { return {1 << grid_.span_bits}; }
  JAXSOLVE_INLINE int column() const { return column_; }
  JAXSOLVE_INLINE int member_in_block() const { return warp_lane() >> grid_.span_bits; }

  // The team's first row in this block.
  JAXSOLVE_INLINE int first_row() const {
    return ((warp_in_block() * kWarpSize + span().lane()) >> grid_.lane_bits) * kRows;
  }
  JAXSOLVE_INLINE int row_of(int i) const { return first_row() + (i + width_) % unsigned{kRows}; }
  JAXSOLVE_INLINE bool is_on_top() const { return first_row() == 0 && peers_.index() == 0; }

  // The first rows, packed as in LAPACK, and the overlaps: for the first warp, after `reduce`.
  JAXSOLVE_INLINE Tile<T> top() const { return square(storage_.top); }
  JAXSOLVE_INLINE Tile<T> overlaps() const { return square(storage_.overlaps); }

  JAXSOLVE_INLINE Tile<T> vector() const { return storage_.vectors.from(0, vector_offset_); }

  // The conjugate of the team's vector, times this lane's entries.
  JAXSOLVE_INLINE T overlap_with_vector() const {
    T sums[4] = {};
#pragma unroll
    for (int i = 0; i < kRows; i += kChunkSize<T>) {
      const Chunk<T> chunk = vector().chunk(0, i);
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) {
        sums[(i + c) % 4] = multiply_add(conj(chunk[c]), entries[i + c], sums[(i + c) % 4]);
      }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // Gives every team the totals for its lanes' columns. Short sums keep R's error from growing
  // with the rows.
  template <typename Combine>
  JAXSOLVE_INLINE Shares<T> across_teams(Shares<T> mine, Combine combine) {
    const int j = column();
    Shares<T> total = {span().reduce(mine.sum, combine, team().lanes),
                       span().broadcast(mine.of_top, j)};
    if (grid_.warps == 1 && peers_.count == 1) return total;
    const auto add_up = [&](int count, auto term) {
      const auto four = [&](int first) {
        const auto or_zero = [&](int c) { return first + c < count ? term(first + c) : T(0); };
        return combine(combine(term(first), or_zero(1)), combine(or_zero(2), or_zero(3)));
      };
      T sum = four(0);
#pragma unroll 1
      for (int first = 4; first < count; first += 4) sum = combine(sum, four(first));
      return sum;
    };
    turn_ ^= (grid_.warps + 1) * kWarpSize;
    T* of_top = storage_.of_warps + turn_;
    of_top[kWarpSize + simt::thread()] = total.sum;
    if (warp_in_block() == 0) of_top[warp_lane()] = total.of_top;
    simt::sync_block();
    const auto of_block = [&] {
      return Shares<T>{
          add_up(grid_.warps, [&](int warp) { return of_top[(warp + 1) * kWarpSize + j]; }),
          of_top[j]};
    };
    // Few warps each add up for themselves sooner than they can wait for one to do it.
    if (grid_.warps <= 8 && peers_.count == 1) return of_block();
    if (simt::thread() < kRows) storage_.of_block[simt::thread()] = of_block();
    simt::sync_block();
    if (peers_.count == 1) return storage_.of_block[j];
    using Record = Pack<Shares<T>, kRows>;
    peers_.gather(*reinterpret_cast<Record*>(storage_.of_block),
                  reinterpret_cast<Record*>(storage_.of_peers));
    const Shares<T>* all = storage_.of_peers + j;
    return {add_up(peers_.count, [&](int peer) { return all[peer * kRows].sum; }), all->of_top};
  }

  template <bool kIsLifted = true>
  JAXSOLVE_INLINE void reduce() {
    constexpr int kLift = kIsLifted ? kHouseholderLift<R> : 0;
    const R up = Binary<R>::power(kLift), down = Binary<R>::power(-kLift);
    const int j = column();
    const bool on_top = is_on_top();
#pragma unroll
    for (T& entry : entries) entry = entry * up;
#pragma unroll 1
    for (int k = 0; k < width_; ++k) {
      const T head = entries[0];
      if (on_top) entries[0] = T(0);
      simt::sync_warp();
      if (j == k) vector().write(0, entries);
      simt::sync_warp();
      const Shares<T> total = across_teams({overlap_with_vector(), head}, Add());
      const Householder<T> reflector =
          reflector_of(team().broadcast(total.of_top, k), team().broadcast(real(total.sum), k));
      const T overlap = multiply_add(conj(reflector.tail_factor), total.sum, total.of_top);
      const T weight = j > k ? conj(reflector.scale) * overlap : T(0);
      subtract_vector_and_rotate(weight * reflector.tail_factor);
      if (j == k) scale = reflector.tail_factor;
      if (!on_top) continue;
      top().at(k, j) = j < k ? head * scale : (j == k ? reflector.image : head - weight) * down;
      if (j == k) overlaps().at(k, k) = reflector.scale;
      if (j < k) overlaps().at(j, k) = conj(overlaps().at(k, j) = overlap * scale);
    }
#pragma unroll
    for (T& entry : entries) entry = entry * down;
    scale = scale * up;
    simt::sync_warp();
  }

 private:
  static JAXSOLVE_INLINE Householder<T> reflector_of(T head, R tail_square) {
    return {head, tail_square, is_worth_reflecting(head, tail_square)};
  }

  static constexpr int square_size(TeamGrid grid) {
    return ((1 << grid.lane_bits) + 1) << grid.lane_bits;
  }

  JAXSOLVE_INLINE Tile<T> square(T* all) const {
    return {all + member_in_block() * square_size(grid_), team().lanes + 1};
  }

  JAXSOLVE_INLINE void subtract_vector_and_rotate(T factor) {
    T first;
#pragma unroll
    for (int i = 0; i < kRows; i += kChunkSize<T>) {
      const Chunk<T> chunk = vector().chunk(0, i);
#pragma unroll
      for (int c = 0; c < kChunkSize<T>; ++c) {
        (i + c == 0 ? first : entries[i + c - 1]) = multiply_add(-chunk[c], factor, entries[i + c]);
      }
    }
    entries[kRows - 1] = first;
  }

  TeamGrid grid_;
  int width_;
  Peers peers_;
  Storage storage_;
  int turn_ = 0;
  // Short of registers, the compiler would work these out again at each step.
  int column_ = simt::pinned(team().lane());
  int vector_offset_ = simt::pinned((simt::thread() >> grid_.lane_bits) * storage_.vectors.pitch);
};

}  // namespace jaxsolve
