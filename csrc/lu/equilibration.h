// The scaling of rows and columns that jaxsolve/dense/lu/_equilibration.py explains.
#pragma once

#include "device/lines.h"
#include "device/scaling.h"

namespace jaxsolve {

// False for NaN. The arguments here are squares of the lengths of lines.
template <typename R>
JAXSOLVE_INLINE bool is_in_range(R squared) {
  constexpr int kLimit = 2 * Binary<R>::kSlack;
  return squared >= Binary<R>::power(-kLimit) && squared <= Binary<R>::power(kLimit);
}

// A matrix needs no scaling if all its rows pass this.
template <typename R>
JAXSOLVE_INLINE bool is_like_longest(R squared, R longest) {
  return is_in_range(squared) && 256 * squared >= longest;
}

// Brings an entry with these `size_bits` near 1.
template <typename B>
JAXSOLVE_INLINE int shift_to_unit(B bits) {
  return bits == 0 ? 0 : -Binary<decltype(from_bits(bits))>::exponent_of(from_bits(bits));
}

// The exponents of the entries of a line that are not zero.
template <typename T>
class ExponentSpan {
 public:
  JAXSOLVE_INLINE void see(T entry, int shift = 0) {
    const Bits<T> bits = size_bits(entry);
    if (bits == 0) return;
    const int exponent = Binary<Real<T>>::exponent_of(from_bits(bits)) + shift;
    highest_ = std::max(highest_, exponent);
    lowest_ = std::min(lowest_, exponent);
  }

  // Brings the largest entry near 1.
  JAXSOLVE_INLINE int shift() const { return highest_ < lowest_ ? 0 : -highest_; }

  // Whether that would take the smallest too near to underflow.
  JAXSOLVE_INLINE bool loses_entries() const {
    return highest_ - lowest_ > -Limits<T>::min_exponent - Limits<T>::digits;
  }

 private:
  static constexpr int kFar = 1 << 20;
  int highest_ = -kFar, lowest_ = kFar;
};

// How scaling the columns first compares with scaling the rows first. It adds up over the lines.
struct OrderComparison {
  int gain = 0, work_spared = 0, losses_by_rows = 0, losses_by_columns = 0;

  // Each pair is a line's first shift, and the span of the line that crosses it on the diagonal.
  template <typename T>
  static JAXSOLVE_INLINE OrderComparison of_line(int row_shift, ExponentSpan<T> column_after,
                                                 int column_shift, ExponentSpan<T> row_after) {
    return {column_shift + row_after.shift() - row_shift - column_after.shift(),
            column_after.shift() - row_after.shift() - 2, column_after.loses_entries(),
            row_after.loses_entries()};
  }

  JAXSOLVE_INLINE void add(OrderComparison other) {
    gain += other.gain;
    work_spared += other.work_spared;
    losses_by_rows += other.losses_by_rows;
    losses_by_columns += other.losses_by_columns;
  }

  JAXSOLVE_INLINE OrderComparison over(LaneGroup group) const {
    return {group.reduce(gain, Add()), group.reduce(work_spared, Add()),
            group.reduce(losses_by_rows, Add()), group.reduce(losses_by_columns, Add())};
  }

  JAXSOLVE_INLINE bool favours_columns() const {
    constexpr int kMargin = 4;
    if (gain > kMargin || gain < -kMargin) return gain > 0;
    return work_spared > kMargin || (losses_by_rows > 0 && losses_by_columns == 0);
  }
};

// Scales the matrix whose entries `at(i, j)` refers to, if `is_wanted`, and returns the exponents.
// A lane writes its own rows, and the caller waits for the others.
template <typename T, int kSlots, typename At>
JAXSOLVE_INLINE void equilibrate(Lines<kSlots> lines, At at, bool is_wanted, int (&rows)[kSlots],
                                 int (&columns)[kSlots]) {
  Bits<T> row_sizes[kSlots] = {}, column_sizes[kSlots] = {};
  lines.own([&](int slot, int i) {
#pragma unroll 4
    for (int j = 0; j < lines.n; ++j) {
      row_sizes[slot] = std::max(row_sizes[slot], size_bits(at(i, j)));
      column_sizes[slot] = std::max(column_sizes[slot], size_bits(at(j, i)));
    }
  });
  int both[kSlots];  // so that one shuffle moves them
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    rows[slot] = shift_to_unit(row_sizes[slot]);
    columns[slot] = shift_to_unit(column_sizes[slot]);
    both[slot] = columns[slot] * 65536 + (rows[slot] & 65535);
  }
  // The spans of the rows once the columns are shifted, and likewise those of the columns.
  ExponentSpan<T> of_rows[kSlots], of_columns[kSlots];
  lines.across(both, [&](int slot, int i, int j, int shifts) {
    of_rows[slot].see(at(i, j), shifts >> 16);
    of_columns[slot].see(at(j, i), int16_t(shifts));
  });

  OrderComparison mine;
  lines.own([&](int slot, int) {
    mine.add(OrderComparison::of_line(rows[slot], of_columns[slot], columns[slot], of_rows[slot]));
  });
  const bool columns_first = mine.over(lines.group).favours_columns();
  lines.own([&](int slot, int) {
    rows[slot] = !is_wanted ? 0 : columns_first ? of_rows[slot].shift() : rows[slot];
    columns[slot] = !is_wanted ? 0 : columns_first ? columns[slot] : of_columns[slot].shift();
  });
  simt::sync_warp();
  lines.across(columns, [&](int slot, int i, int j, int by) {
    at(i, j) = shifted(at(i, j), rows[slot] + by);
  });
}

}  // namespace jaxsolve
