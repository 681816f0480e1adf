// Implicit QR iteration on a small upper bidiagonal matrix, by one team, as in eigh's.
//
// The matrix lies in the `swept` and `settled` of V's tile. Row j holds the entries (j, j) and
// (j - 1, j).
#pragma once

#include "eigh/small_qr_iteration.h"

namespace jaxsolve {

// The lesser singular value of the last two rows and columns.
template <typename R>
JAXSOLVE_INLINE R singular_shift(R previous_diagonal, TridiagonalRow<R> last) {
  const R first = std::fabs(previous_diagonal), second = std::fabs(last.diagonal);
  const auto length = [&](R leg) {
    const R square = std::fma(leg, leg, last.coupling * last.coupling);
    return square * reciprocal_sqrt(square);
  };
  return unbiased_quotient(2 * first * second, length(first + second) + length(first - second));
}

// To over half of the digits, for a normal number.
JAXSOLVE_INLINE float starting_rsqrt(float x) { return simt::rough_rsqrt(x); }
JAXSOLVE_INLINE double starting_rsqrt(double x) {
  const double estimate = simt::rsqrt_to_20_bits(x);
  return std::fma(estimate * 0.5, std::fma(-x * estimate, estimate, 1.0), estimate);
}

// Turns (x, y) into (length, 0). The cosine and the sine are corrected themselves: a matrix that is
// nearly orthogonal gives lengths near a power of two, whose inverses all round the same way.
template <typename R>
struct UnbiasedRotation {
  R cosine, sine, length;

  JAXSOLVE_INLINE UnbiasedRotation(R x, R y) {
    const R square = std::fma(x, x, y * y), inverse = starting_rsqrt(square);
    const R c = x * inverse, s = y * inverse;
    const R lack = std::fma(-s, s, std::fma(-c, c, R(1)));
    const bool negligible = square < WorkingRange<R>::kLeastSquare;
    cosine = negligible ? R(1) : std::fma(c * R(0.5), lack, c);
    sine = negligible ? R(0) : std::fma(s * R(0.5), lack, s);
    length = std::fma(cosine, x, sine * y);
  }
};

// A shifted sweep cannot pass a zero on the diagonal. One without a shift can, in the form of
// Demmel and Kahan, which leaves out a factor of both entries that a rotation from the right comes
// from. `kSides` counts the kinds of vectors that are wanted: V, and then U.
template <int kSides, typename Layout>
JAXSOLVE_INLINE void chase_bidiagonal(const Layout& u, const Layout& v, RowRange block,
                                      bool is_shifted) {
  using R = Real<typename Layout::Scalar>;
  const bool writer = Layout::Lanes::lane() == 0;
  R diagonal = v.settled(block.first).diagonal, lead = diagonal, cosine = 1, sine = 1;
  if (is_shifted) {  // the first column of B^T B less the shift's square, divided to stay in range
    const R shift = singular_shift(v.settled(block.last - 1).diagonal, v.settled(block.last));
    const R size = std::fabs(diagonal), inverse = simt::normal_reciprocal(size + shift);
    lead = size - shift;
    sine = diagonal * inverse;
  }
  auto below = v.settled(block.first + 1);
  TurningColumns<Layout, (kSides > 0)> right_vectors(v, block.first);
  TurningColumns<Layout, (kSides > 1)> left_vectors(u, block.first);
#pragma unroll 2
  for (int i = block.first; i < block.last; ++i) {
    const auto next_below = v.settled(i + 2);
    right_vectors.fetch(i + 1);
    left_vectors.fetch(i + 1);
    const UnbiasedRotation<R> right(lead, is_shifted ? sine * below.coupling : below.coupling);
    const R coupling = cosine * below.coupling;
    const UnbiasedRotation<R> left(std::fma(right.cosine, diagonal, right.sine * coupling),
                                   right.sine * below.diagonal);
    if (writer) v.swept(i) = {left.length, is_shifted ? right.length : sine * right.length};
    const R upper = is_shifted ? std::fma(right.cosine, coupling, -right.sine * diagonal) : 0;
    const R lower = right.cosine * below.diagonal;
    cosine = left.cosine;
    sine = left.sine;
    lead = is_shifted ? std::fma(cosine, upper, sine * lower) : lower;
    diagonal = std::fma(cosine, lower, -sine * upper);
    below = next_below;
    right_vectors.turn(i, right);
    left_vectors.turn(i, left);
  }
  if (writer) v.swept(block.last) = {diagonal, is_shifted ? lead : sine * lead};
  right_vectors.finish(block.last);
  left_vectors.finish(block.last);
}

// A bit for each row of the bidiagonal matrix.
struct RowFlags {
  unsigned coupled, nearly_zero;
};

// Copies a swept block back, and renews its flags.
template <typename Layout, typename R>
JAXSOLVE_INLINE void settle_bidiagonal(const Layout& v, RowRange block, R tolerance, R floor,
                                       RowFlags& flags) {
  using Lanes = typename Layout::Lanes;
  flags.nearly_zero &= (1u << block.first) - 1;
#pragma unroll
  for (int base = 0; base < Layout::kOrder; base += Layout::kLanes) {
    const int j = base + Lanes::lane();
    bool is_loose = false, is_nearly_zero = false;
    if (j >= block.first && j <= block.last) {
      const auto row = v.swept(j);
      const R size = std::fabs(row.diagonal),
              above = std::fabs(v.swept(std::max(j - 1, block.first)).diagonal);
      const R beside = std::fabs(v.swept(std::min(j + 1, block.last)).coupling);
      is_loose = std::fabs(row.coupling) <= (size + above) * tolerance + floor;
      is_nearly_zero = size <= beside * Limits<R>::epsilon() + floor;
      v.settled(j) = row;
    }
    flags.coupled &= ~(Lanes::ballot(is_loose) << base);
    flags.nearly_zero |= Lanes::ballot(is_nearly_zero) << base;
  }
}

// Takes the matrix from `swept`, leaves its singular values, of either sign, on the diagonal of
// `settled`, and tells whether they converged. `largest` is the size of the largest entry of A.
template <int kSides, typename Layout, typename R>
JAXSOLVE_INLINE bool diagonalize_bidiagonal(const Layout& u, const Layout& v, R largest) {
  constexpr int kSweepsPerRow = 30, kPatience = 6;
  constexpr R kEpsilon = Limits<R>::epsilon();
  RowFlags flags = {~0u >> (kWarpSize - v.n) & ~1u, 0};
  RowRange block = {0, v.n - 1};
  int stalled = 0;
  for (int sweep = 0;; ++sweep) {
    // A steeply graded block can lose its shift to rounding. In a cluster, each sweep's own errors
    // can tie the rows together again.
    const bool is_slow = stalled >= kPatience;
    settle_bidiagonal(v, block, is_slow ? 2 * kEpsilon : kEpsilon / 2,
                      is_slow ? largest * (kEpsilon / 4) : WorkingRange<R>::kLeastLength, flags);
    simt::sync_warp();
    if (simt::ballot(flags.coupled != 0) == 0 || sweep == kSweepsPerRow * v.n) break;
    if (flags.coupled != 0) {
      const RowRange next = RowRange::last_of(flags.coupled);
      stalled = next.last == block.last ? stalled + 1 : 0;
      block = next;
      const unsigned rows = (2u << block.last) - (1u << block.first);
      chase_bidiagonal<kSides>(u, v, block, (flags.nearly_zero & rows) == 0);
    }
    simt::sync_warp();
  }
  return flags.coupled == 0;
}

}  // namespace jaxsolve
