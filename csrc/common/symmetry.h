// The test for a Hermitian matrix that jaxsolve/dense/common/_hermitian.py explains.
#pragma once

#include "device/lines.h"
#include "device/scaling.h"
#include "device/status.h"

namespace jaxsolve {

// Squared sizes in the Hermitian part of a matrix, and in the skew part that is left over.
template <typename R>
struct Asymmetry {
  R largest = 0, largest_skew = 0, sum = 0, sum_skew = 0;
  int filled_triangles = 0;

  // Takes an entry and the conjugate of its mirror image, which count times both weights.
  template <typename T>
  JAXSOLVE_INLINE void see(T entry, T image, bool is_diagonal, R weight, R other_weight = 1) {
    const R part = norm_squared(mean(entry, image) * weight * other_weight);
    const R skew = norm_squared(mean(entry, -image) * weight * other_weight);
    const R count = is_diagonal ? 1 : 2;
    const int filled = (size_bits(entry) != 0) | (size_bits(image) != 0) << 1;
    *this = joined({part, skew, count * part, count * skew, is_diagonal ? 0 : filled});
  }

  JAXSOLVE_INLINE Asymmetry joined(Asymmetry other) const {
    return {std::fmax(largest, other.largest), std::fmax(largest_skew, other.largest_skew),
            sum + other.sum, sum_skew + other.sum_skew, filled_triangles | other.filled_triangles};
  }

  JAXSOLVE_INLINE Asymmetry over(LaneGroup group) const {
    return {group.reduce(largest, Larger()), group.reduce(largest_skew, Larger()),
            group.reduce(sum, Add()), group.reduce(sum_skew, Add()),
            group.reduce(filled_triangles, [](int a, int b) { return a | b; })};
  }

  JAXSOLVE_INLINE Asymmetry weighted(R weight) const {
    const R factor = weight * weight;
    return {largest * factor, largest_skew * factor, sum * factor, sum_skew * factor,
            filled_triangles};
  }

  // The largest skew entry that passes, relative to the largest entry.
  static JAXSOLVE_INLINE R tolerance(bool is_triangular) {
    return is_triangular ? 4 * Limits<R>::epsilon() : R(0x1p-4);
  }

  JAXSOLVE_INLINE bool is_rounding() const {
    const R allowed = tolerance(filled_triangles == 1 || filled_triangles == 2);
    return largest_skew <= allowed * allowed * largest &&
           sum_skew <= R(0x1p-7) * largest + R(0x1p-12) * sum;
  }
};

// A quick test that implies the full one if every thread passes it, and that NaN and infinity fail.
// `differences` is the sum of |a_ij - conj(a_ji)|^2 over a thread's share, and there are fewer than
// n + 32 threads. No entry counts for more than if it were divided by `size`.
template <typename T>
JAXSOLVE_INLINE bool is_plainly_hermitian(Real<T> differences, Real<T> size, T a01, T a10) {
  using R = Real<T>;
  const bool fills_both = size_bits(a01) != 0 && size_bits(a10) != 0;
  const R bound = size * (fills_both ? R(0.022) : Asymmetry<R>::tolerance(true));
  return differences < bound * bound;
}

// What scales a row and a column so that their entry on the diagonal is 1.
template <typename T>
JAXSOLVE_INLINE Real<T> diagonal_weight(T entry) {
  return simt::rough_rsqrt(std::fmax(std::fabs(real(entry)), Limits<T>::min()));
}

// The full test, of the entries `at(i, j)` times `weight(i)` and `weight(j)`.
template <typename T, int kSlots, typename At, typename Weight>
JAXSOLVE_INLINE Status judge_symmetry(Lines<kSlots> lines, At at, Weight weight) {
  Real<T> weights[kSlots] = {};
  lines.own([&](int slot, int i) { weights[slot] = weight(i); });
  Asymmetry<Real<T>> found;
  FinitenessProbe<T> probe;
  lines.across(weights, [&](int slot, int i, int j, Real<T> other) {
    if (j > i) return;
    const T entry = at(i, j), image = conj(at(j, i));
    probe.see(mean(entry, image));
    found.see(entry, image, i == j, weights[slot], other);
  });
  const bool is_rounding = found.over(lines.group).is_rounding();
  return lines.group.ballot(probe.tripped()) ? kNotFinite : is_rounding ? kOk : kNotHermitian;
}

// For a matrix that should be positive definite, whose diagonal gives the units.
template <typename T, int kSlots, typename At>
JAXSOLVE_INLINE Status judge_symmetry(Lines<kSlots> lines, At at) {
  return judge_symmetry<T>(lines, at, [&](int i) { return diagonal_weight(at(i, i)); });
}

// Likewise for a packed matrix that failed the quick test, which is rare.
template <int kLanes, int kSlots, typename T>
JAXSOLVE_APART Status judge_input(const T* a, int n) {
  return judge_symmetry<T>(Lines<kSlots>{{kLanes}, n}, [&](int i, int j) { return a[i * n + j]; });
}

}  // namespace jaxsolve
