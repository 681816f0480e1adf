// `BlockLines` for a warp's worth of vectors at once: a lane has a column, and the warps take turns
// at the rows. Also the choice between the two.
#pragma once

#include "device/block_lines.h"
#include "device/stack.h"

namespace jaxsolve {

struct StripLines {
  static constexpr bool kSharesMatrix = true;
  static constexpr int kColumns = kWarpSize, kBand = kMaxVectorThreads / kWarpSize;

  int n;
  bool exists;  // if not, this lane's vectors are never touched

  static constexpr int threads_for(int n) {
    return std::min<int>(ceil_div(n, 16), +kBand) * kWarpSize;
  }
  static JAXSOLVE_INLINE int column() { return warp_lane(); }
  JAXSOLVE_INLINE bool leads() const { return exists && warp_in_block() == 0; }

  template <typename Visit>
  JAXSOLVE_INLINE void own(Visit visit) const {
#pragma unroll 2
    for (int i = warp_in_block(); exists && i < n; i += warps_in_block()) visit(i, i);
  }

  template <typename Load, typename Use>
  JAXSOLVE_INLINE void stream(Load load, Use use) const {
    load_ahead(warp_in_block(), exists ? n : 0, warps_in_block(), load, use);
  }

  template <typename R, typename Combine>
  JAXSOLVE_INLINE R join(R value, Combine combine) const {
    R* of_threads = reinterpret_cast<R*>(&simt::shared<Pack<double, kMaxVectorThreads>>());
    simt::sync_block();
    of_threads[simt::thread()] = value;
    simt::sync_block();
    R joined = 0;
    for (int i = warp_lane(); i < simt::threads(); i += kWarpSize)
      joined = combine(joined, of_threads[i]);
    return joined;
  }

  JAXSOLVE_INLINE bool anywhere(bool of_column) const { return simt::sync_block_any(of_column); }

  template <typename T, typename At, typename Take>
  JAXSOLVE_INLINE void multiply(At at, Strided<T> x, Take take) const {
    simt::sync_block();
    for (int i = warp_in_block(); i < n; i += warps_in_block()) {
      T product = 0;
      Real<T> terms = 0;
      walk_row(at, i, 0, n, x, [&](T entry, T value) { add_term(entry, value, product, terms); });
      if (exists) take(i, i, product, terms);
    }
    simt::sync_block();
  }

  template <typename T, typename At>
  JAXSOLVE_INLINE void substitute(At at, bool backward, bool unit_diagonal, Strided<T> x) const {
    const auto row = [&](int step) { return backward ? n - 1 - step : step; };
    simt::sync_block();
#pragma unroll 1
    for (int done = 0; done < n; done += kBand) {
      const int height = std::min(+kBand, n - done);
      for (int step = warp_in_block(); step < height; step += warps_in_block()) {
        T known = 0;
        walk_row(at, row(done + step), backward ? n - done : 0, backward ? n : done, x,
                 [&](T entry, T value) { known = multiply_add(entry, value, known); });
        if (exists) x[row(done + step)] = x[row(done + step)] - known;
      }
      simt::sync_block();
      if (leads()) {
        T values[kBand];
#pragma unroll
        for (int r = 0; r < kBand; ++r) values[r] = r < height ? x[row(done + r)] : T(0);
#pragma unroll 1
        for (int step = 0; step < height; ++step) {
          const int k = row(done + step);
          const T known = x[k] = unit_diagonal ? values[0] : Divisor<T>(at(k, k)).divide(values[0]);
#pragma unroll
          for (int r = 1; r < kBand; ++r) {
            const T entry = step + r < height ? at(row(done + step + r), k) : T(0);
            values[r - 1] = multiply_add(-entry, known, values[r]);
          }
        }
      }
      simt::sync_block();
    }
  }

 private:
  // Calls `add(at(i, j), x[j])`. Each lane fetches a share of the entries.
  template <typename T, typename At, typename Term>
  JAXSOLVE_INLINE void walk_row(At at, int i, int begin, int end, Strided<T> x, Term add) const {
#pragma unroll 1
    for (int left = begin; left < end; left += kWarpSize) {
      const int count = std::min(+kWarpSize, end - left);
      const T entry = warp_lane() < count ? at(i, left + warp_lane()) : T(0);
#pragma unroll 8
      for (int k = 0; k < count; ++k) {
        add(Team<kWarpSize>::broadcast(entry, k), exists ? x[left + k] : T(0));
      }
    }
  }
};

// The column of a stack that a thread of `launch_over_columns` works on.
template <typename AllLines>
struct OwnColumn {
  int64_t member;
  int index;
  AllLines lines;

  template <typename T>
  JAXSOLVE_INLINE explicit OwnColumn(const Stack<T>& x) {
    const unsigned groups = unsigned(x.columns + AllLines::kColumns - 1) / AllLines::kColumns;
    const int wanted = unsigned(simt::block()) % groups * AllLines::kColumns + AllLines::column();
    member = unsigned(simt::block()) / groups;
    index = std::min(wanted, x.columns - 1);
    lines = {x.rows, wanted == index};
  }

  template <typename T>
  JAXSOLVE_INLINE Strided<T> of(const Stack<T>& x) const {
    return {x.row(member, 0) + index, x.pitch};
  }
};

// Calls `launch(lines, blocks, threads)`, where only the type of `lines` counts.
template <typename T, typename Launch>
void launch_over_columns(Stack<T> x, Launch launch) {
  const auto with = [&](auto lines) {
    launch(lines, x.count * ceil_div(x.columns, lines.kColumns), lines.threads_for(x.rows));
  };
  x.columns < 8 ? with(BlockLines{}) : with(StripLines{});
}

}  // namespace jaxsolve
