// Failing a whole problem when its columns are solved by different blocks.
#pragma once

#include "device/flat_grid.h"
#include "systems/systems.h"

namespace jaxsolve {

template <typename T>
JAXSOLVE_INLINE void spoil_column(Stack<T> x, int64_t member, int column) {
#pragma unroll 1
  for (int i = 0; i < x.rows; ++i) x.row(member, i)[column] = not_a_number<T>();
}

// Where a problem has several columns, only those that fail write its status.
template <typename T>
JAXSOLVE_INLINE void report_column(const Sides<T>& sides, int64_t member, int column,
                                   Status status) {
  const int width = sides.x.columns / sides.problems;
  if (status != kOk || width == 1) sides.status[member * sides.problems + column / width] = status;
}

template <typename T>
static __global__ void spread_failures_kernel(Sides<T> sides) {
  const int64_t item = thread_in_grid(), columns = sides.x.columns;
  if (item >= sides.x.count * columns) return;
  if (sides.status[item / (columns / sides.problems)] == kOk) return;
  spoil_column(sides.x, item / columns, item % columns);
}

// For a kernel that sets a status only for the columns that fail.
template <typename T, typename Launch>
void launch_and_spread_failures(simt::Stream stream, const Sides<T>& sides, Launch launch) {
  simt::fill_bytes(stream, sides.status, 0, sides.x.count * sides.problems * sizeof(Status));
  launch();
  launch_threads(spread_failures_kernel<T>, sides.x.count * sides.x.columns, stream, sides);
}

// For a kernel that reports every column, and spoils each one that fails.
template <typename T, typename Launch>
void launch_by_columns(simt::Stream stream, const Sides<T>& sides, Launch launch) {
  sides.x.columns == sides.problems ? launch() : launch_and_spread_failures(stream, sides, launch);
}

}  // namespace jaxsolve
