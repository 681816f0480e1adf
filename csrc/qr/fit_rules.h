// The rules of jaxsolve/dense/qr/_refinement.py, which explains them.
#pragma once

#include "device/lane_group.h"
#include "device/scaling.h"
#include "qr/qr.h"

namespace jaxsolve {

inline constexpr int kCorrections = 3;

struct Highest {
  JAXSOLVE_INLINE int operator()(int a, int b) const { return std::max(a, b); }
};

// The exponents of a column's pivot and scale, and the levels of its scaled x and g.
struct ColumnLevels {
  int pivot, shift, x, g;
};

// Those of all columns. Without `kHasF` only what the test of g needs is joined.
template <bool kHasF>
struct FitLevels {
  static constexpr int kFar = 1 << 20;
  int highest_pivot = -kFar, lowest_pivot = kFar, highest_shift = -kFar, lowest_shift = kFar;
  int all_x = 0, sum_of_x = 0;

  JAXSOLVE_INLINE void see(ColumnLevels column) {
    join({column.pivot, column.pivot, column.shift, column.shift, column.x, column.x},
         [](int value) { return value; });
  }

  JAXSOLVE_INLINE void join_over(LaneGroup group) {
#pragma unroll 1
    for (int distance = 1; distance < group.lanes; distance *= 2)
      join(*this, [&](int value) { return simt::shuffle_xor(value, distance); });
  }

  // For the levels of all f and g. `in_any(test)` tells whether a column passes the test.
  template <bool kHasG, typename InAny>
  JAXSOLVE_INLINE bool may_have_lost_digits(int m, int n, int all_f, int all_g,
                                            InAny in_any) const {
    constexpr int kBitsToSpare = 7;
    const int spread = highest_pivot - lowest_pivot;
    bool may = false;
    if constexpr (kHasF) {
      const int error = std::max(all_f - lowest_pivot, all_x) + spread + highest_shift;
      const bool is_drowned = !in_any([&](ColumnLevels column) {
        return error - column.x - (m == n ? lowest_shift : column.shift) <= kBitsToSpare;
      });
      const bool is_graded = (all_x - kBitsToSpare) * n > sum_of_x;
      may = (is_drowned && std::max(all_f, all_x) > 0) || is_graded;
    }
    if constexpr (kHasG) {
      const int error = all_g + spread - lowest_shift;
      const bool is_drowned = !in_any(
          [&](ColumnLevels column) { return error - column.g + column.shift <= kBitsToSpare; });
      may |= is_drowned && all_g > 0;
    }
    return may;
  }

 private:
  template <typename Fetch>
  JAXSOLVE_INLINE void join(FitLevels other, Fetch fetch) {
    highest_pivot = std::max(highest_pivot, fetch(other.highest_pivot));
    lowest_pivot = std::min(lowest_pivot, fetch(other.lowest_pivot));
    lowest_shift = std::min(lowest_shift, fetch(other.lowest_shift));
    if constexpr (kHasF) {
      highest_shift = std::max(highest_shift, fetch(other.highest_shift));
      all_x = std::max(all_x, fetch(other.all_x));
      sum_of_x += fetch(other.sum_of_x);
    }
  }
};

// The exponent to take out of sides whose highest level this is, while they are refined. It leaves
// room above for the square of a condition number, and as much as possible below.
template <typename T>
JAXSOLVE_INLINE int excess_for_refinement(int level) {
  const int exponent = level == 0 ? 0 : level - SideScale<T>::level(T(1));
  return exponent - std::min(std::max(exponent, 0), Limits<T>::max_exponent * 5 / 8);
}

// Whether the squares that made this pivot's reflector may have underflowed.
template <typename T>
JAXSOLVE_INLINE bool is_out_of_reach(T pivot) {
  return largest_part(pivot) < Binary<Real<T>>::power(-Limits<T>::max_exponent * 11 / 16);
}

template <typename T>
JAXSOLVE_INLINE T beyond_rounding(T residual, Real<T> terms) {
  return largest_part(residual) > 2 * Limits<T>::epsilon() * terms ? residual : T(0);
}

// NaN must count as large.
template <typename T>
JAXSOLVE_INLINE Real<T> size_of_step(T value) {
  return std::fmin(from_bits(size_bits(value)), Limits<T>::max());
}

// The last step left eps of its size in each unknown, which the largest scale magnifies. The other
// two sizes are in units of that scale.
template <typename R>
JAXSOLVE_INLINE bool has_not_converged(R last_step, R size_of_x, R size_of_sides) {
  return std::sqrt(Limits<R>::epsilon()) * last_step > std::fmax(size_of_x, size_of_sides);
}

}  // namespace jaxsolve
