// Launches in which up to a warp's lanes take a row of a stack.
#pragma once

#include "device/block_totals.h"
#include "device/flat_grid.h"
#include "device/stack.h"

namespace jaxsolve {

// Each lane of a long row gets several entries to load at once.
constexpr int lane_bits_for_row(int columns) {
  return columns > 128 ? 5 : columns > 64 ? 4 : columns > 4 ? 3 : 2;
}

struct OwnRow {
  int64_t member;
  int index, columns, lanes;
  bool exists;

  template <typename T>
  JAXSOLVE_INLINE explicit OwnRow(const Stack<T>& x)
      : columns(x.columns), lanes(1 << lane_bits_for_row(x.columns)) {
    const int64_t item = thread_in_grid() >> lane_bits_for_row(x.columns);
    member = quotient(item, x.rows);
    index = item - member * x.rows;
    exists = member < x.count;
  }

  // As `load_ahead`, over the lane's columns.
  template <typename Load, typename Use>
  JAXSOLVE_INLINE void stream(Load load, Use use) const {
    load_ahead(warp_lane() & (lanes - 1), columns, lanes, load, use);
  }
};

template <typename Kernel, typename T, typename... Args>
void launch_over_rows(Kernel kernel, simt::Stream stream, Stack<T> x, Args... args) {
  launch_threads(kernel, x.count * x.rows << lane_bits_for_row(x.columns), stream, x, args...);
}

}  // namespace jaxsolve
