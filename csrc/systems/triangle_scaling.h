// The scaling of the caller's triangles that jaxsolve/dense/triangular/_checked.py explains.
#pragma once

#include "device/scaling.h"
#include "device/status.h"

namespace jaxsolve {

// The exponent of two for a row whose largest entry has these `size_bits`.
template <typename B>
JAXSOLVE_INLINE int shift_of_row(B bits) {
  using R = decltype(from_bits(bits));
  constexpr int kHeadroom = 8;
  const int level = Binary<R>::exponent_of(from_bits(bits));
  return std::clamp(level, -Binary<R>::kSlack, Limits<R>::max_exponent - kHeadroom) - level;
}

// What a thread has seen of its rows.
template <typename T>
struct TriangleSurvey {
  static constexpr int kNone = 1 << 30;
  int first_zero = kNone;  // on the diagonal, or -1 if an entry is not finite

  JAXSOLVE_INLINE void see(int i, Bits<T> of_row, T pivot) {
    if (largest_part(pivot) < Limits<T>::min()) first_zero = std::min(first_zero, i);
    if (of_row > magnitude_bits(Limits<T>::max())) first_zero = -1;
  }

  // `highest` finds the largest of all threads' numbers, none of which is negative.
  template <typename Highest>
  JAXSOLVE_INLINE Status verdict(Highest highest) const {
    const int first = kNone - int(highest(double(kNone - first_zero)));
    return first < 0 ? kNotFinite : first == kNone ? kOk : at_pivot(kSingular, first + 1);
  }
};

}  // namespace jaxsolve
