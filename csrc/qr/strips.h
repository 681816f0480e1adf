// Products and solves of one vector with a member's stored factors, by a block, a strip of columns
// at a time. A team has a lane for each column, and the block's teams take turns at the rows.
#pragma once

#include "device/block_totals.h"
#include "device/corner.h"
#include "qr/panel_top.h"
#include "triangular/substitution.h"

namespace jaxsolve {

inline constexpr int kMaxStripThreads = 1024;

// One warp does much of the work, so many blocks had better be small.
template <typename T>
int threads_for_strips(int rows, int columns, int64_t blocks) {
  const int warps = TeamGrid::covering<T>(rows, std::min(columns, kPanelWidth<T>)).warps;
  if (blocks <= simt::current_device().multiprocessors)
    return std::min(4 * warps * kWarpSize, +kMaxStripThreads);
  return std::min((warps + 1) / 2 * kWarpSize, kMaxStripThreads / 2);
}

// A vector in shared memory that reads as zero past its end, as a `Column` does.
template <typename T>
struct SharedColumn {
  T* data;
  int length;

  JAXSOLVE_INLINE T get(int i) const { return i < length ? data[i] : T(0); }
  JAXSOLVE_INLINE void set(int i, T value) const {
    if (i < length) data[i] = value;
  }
};

// All threads call each method together, after a barrier, and it ends with one.
template <typename T>
class Strips {
 public:
  static constexpr int kWidth = kPanelWidth<T>;

  constexpr Strips(SharedLayout& layout, int columns, int threads)
      : square_{layout.take<T>(std::min(columns, +kWidth) * (kWidth + 1)), kWidth + 1},
        of_warps_(layout.take<T>(threads)),
        weights_(layout.take<T>(kWarpSize)),
        totals_(layout.take<WarpTotals>(1)) {}

  template <typename V, typename Combine, typename Term>
  JAXSOLVE_INLINE V total(int count, Combine combine, Term term) const {
    return block_total<V>(count, combine, term, *totals_);
  }

  // x <- Q x or Q^H x.
  template <typename Vector>
  JAXSOLVE_INLINE void reflect(Corner<const T> packed, Corner<const T> overlaps, bool adjoint,
                               Vector x) const {
#pragma unroll 1
    for (int done = 0; done < packed.columns; done += kWidth) {
      const Strip strip(packed, adjoint ? done : last_of(packed) - done, packed.rows);
      const auto entry = [&](int i) {
        return i > strip.column() ? strip.entries.get(i) : T(i == strip.column() && strip.exists());
      };
      fetch(overlaps.from(strip.first, 0), strip.width);
      sum_down(
          strip, strip.first, packed.rows,
          [&](int i, T sum) { return multiply_add(conj(entry(i)), x.get(i), sum); },
          [&](T sum) {
            weights_[warp_lane()] =
                reflector_weight(strip.team, strip.width, adjoint, sum,
                                 [&](int k) { return square_.at(k, strip.team.lane()); });
          });
      subtract_across(strip, strip.first, packed.rows, entry, weights_[strip.team.lane()], x);
      simt::sync_block();
    }
  }

  // x <- R^-1 x, for x in shared memory.
  JAXSOLVE_INLINE void solve(Corner<const T> packed, T* x) const {
#pragma unroll 1
    for (int first = last_of(packed); first >= 0; first -= kWidth) {
      const Strip strip(packed, first, 0);
      fetch(packed.from(first, first), strip.width);
      if (const int end = first + kWidth; end < packed.columns) {
        const Strip known(packed, end, end);
        subtract_across(
            known, 0, end, [&](int i) { return known.entries.get(i); },
            known.exists() ? x[known.column()] : T(0), SharedColumn<T>{x, end});
      }
      await_tiles();
      if (warp_in_block() == 0) solve_square<false>(strip, x, T(0));
      simt::sync_block();
    }
  }

  // x <- R^-H x, likewise.
  JAXSOLVE_INLINE void solve_adjoint(Corner<const T> packed, T* x) const {
#pragma unroll 1
    for (int first = 0; first < packed.columns; first += kWidth) {
      const Strip strip(packed, first, first);
      const SharedColumn<T> known = {x, first};
      fetch(packed.from(first, first), strip.width);
      sum_down(
          strip, 0, first,
          [&](int i, T sum) { return multiply_add(conj(strip.entries.get(i)), known.get(i), sum); },
          [&](T sum) { solve_square<true>(strip, x, sum); });
    }
  }

  // Calls `take(j, sum)` for each column j, with the sum of `term(i, j, entry)` down it.
  template <typename Term, typename Take>
  JAXSOLVE_INLINE void sum_columns(Corner<const T> a, Part part, Term term, Take take) const {
#pragma unroll 1
    for (int first = 0; first < a.columns; first += kWidth) {
      const int rows = part == Part::kUpper ? std::min(first + kWidth, a.columns) : a.rows;
      const Strip strip(a, first, rows);
      const int j = strip.column(), end = !strip.exists() ? 0 : part == Part::kUpper ? j + 1 : rows;
      sum_down(
          strip, 0, rows,
          [&](int i, T sum) {
            const T entry = strip.entries.get(i);
            return i < end ? sum + term(i, j, entry) : sum;
          },
          [&](T sum) {
            if (warp_lane() < strip.width) take(j, sum);
          });
    }
  }

  // Calls `take(i, product, terms)` for each row of a diag(scales) times x, as in `add_term`.
  template <typename Take>
  static JAXSOLVE_INLINE void multiply(Corner<const T> a, const Real<T>* scales, const T* x,
                                       Take take) {
#pragma unroll 2
    for (int i = warp_in_block(); i < a.rows; i += warps_in_block()) {
      T product = T(0);
      Real<T> terms = 0;
#pragma unroll 4
      for (int j = warp_lane(); j < a.columns; j += kWarpSize)
        add_term(a.from(i, j).data[0] * scales[j], x[j], product, terms);
      product = Team<kWarpSize>::sum(product), terms = Team<kWarpSize>::sum(terms);
      if (warp_lane() == 0) take(i, product, terms);
    }
    simt::sync_block();
  }

 private:
  static constexpr int kRowsAtOnce = sizeof(T) < 16 ? 8 : 4;

  struct Strip {
    int first, width;
    LaneGroup team;
    Column<const T> entries;  // the lane's column, down to row `end`

    JAXSOLVE_INLINE Strip(Corner<const T> a, int first_column, int end)
        : first(first_column),
          width(std::min(+kWidth, a.columns - first)),
          team{1 << simt::highest_bit(2 * width - 1)},
          entries(a.data + column(), a.pitch, exists() ? end : 0) {}

    JAXSOLVE_INLINE int column() const { return first + team.lane(); }
    JAXSOLVE_INLINE bool exists() const { return team.lane() < width; }
    JAXSOLVE_INLINE int own_row() const { return simt::thread() >> simt::highest_bit(team.lanes); }
    JAXSOLVE_INLINE int teams() const { return simt::threads() >> simt::highest_bit(team.lanes); }
  };

  static JAXSOLVE_INLINE int last_of(Corner<const T> a) { return (a.columns - 1) & -kWidth; }

  JAXSOLVE_INLINE void fetch(Corner<const T> source, int width) const {
    for_each_place(width, width, [&](int i, int j) {
      simt::copy_async(&square_.at(i, j), source.from(i, j).data, true);
    });
  }

  // The first warp calls `finish(sum)`, once the square has arrived. Rows past `end` must add zero.
  template <typename AddRow, typename Finish>
  JAXSOLVE_INLINE void sum_down(const Strip& strip, int begin, int end, AddRow add_row,
                                Finish finish) const {
    T sum = T(0);
#pragma unroll 1
    for (int top = begin; top < end; top += kRowsAtOnce * strip.teams()) {
      T part = T(0);
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r)
        part = add_row(top + r * strip.teams() + strip.own_row(), part);
      sum = sum + part;
    }
    of_warps_[simt::thread()] = LaneGroup{kWarpSize}.reduce(sum, Add(), strip.team.lanes);
    await_tiles();
    if (warp_in_block() == 0) {
      sum = T(0);
#pragma unroll 4
      for (int other = warp_lane(); other < simt::threads(); other += kWarpSize)
        sum = sum + of_warps_[other];
      finish(sum);
    }
    simt::sync_block();
  }

  // Takes the sum of the team's `entry(i) * weight` from each entry of x.
  template <typename Entry, typename Vector>
  static JAXSOLVE_INLINE void subtract_across(const Strip& strip, int begin, int end, Entry entry,
                                              T weight, Vector x) {
#pragma unroll 1
    for (int top = begin; top < end; top += kRowsAtOnce * strip.teams()) {
      const auto row = [&](int r) { return top + r * strip.teams() + strip.own_row(); };
      T terms[kRowsAtOnce];
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) terms[r] = entry(row(r)) * weight;
      strip.team.deal_sums(terms, [&](int r, T sum) { x.set(row(r), x.get(row(r)) - sum); });
    }
  }

  template <bool kAdjoint>
  JAXSOLVE_INLINE void solve_square(const Strip& strip, T* x, T known_part) const {
    const T side = strip.exists() ? x[strip.column()] - known_part : T(0);
    const T value = PanelTop<T>(strip.team, square_, strip.width).template solve<kAdjoint>(side);
    simt::sync_warp();
    if (warp_lane() < strip.width) x[strip.column()] = value;
  }

  Tile<T> square_;
  T *of_warps_, *weights_;
  WarpTotals* totals_;
};

}  // namespace jaxsolve
