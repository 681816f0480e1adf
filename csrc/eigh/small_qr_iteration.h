// Implicit QR iteration with Wilkinson's shift on a small tridiagonal matrix, by one team.
//
// Every lane computes every rotation and applies it to its own rows of the eigenvectors. A sweep
// reads `settled` and writes `swept`, so the lanes need not keep step within it.
#pragma once

#include "eigh/column_layout.h"

namespace jaxsolve {

// Rows `first` to `last` of the tridiagonal matrix, inclusive.
struct RowRange {
  int first, last;

  // The last block that is left, where bit j of `coupled` ties row j to row j - 1.
  template <typename Bits>
  static JAXSOLVE_INLINE RowRange last_of(Bits coupled) {
    const auto highest = [](Bits bits) {
      return sizeof bits > 4 ? simt::highest_long_bit(bits) : simt::highest_bit(bits);
    };
    const int last = highest(coupled);
    return {highest(~coupled & ((Bits{1} << last) - 1)), last};
  }
};

template <typename R>
JAXSOLVE_INLINE R wilkinson_shift(R previous_diagonal, TridiagonalRow<R> last) {
  const R gap = (previous_diagonal - last.diagonal) * R(0.5);
  const R square = last.coupling * last.coupling, radius_squared = gap * gap + square;
  const R radius = radius_squared * simt::rough_rsqrt(radius_squared);
  return last.diagonal - square * simt::rough_reciprocal(gap + std::copysign(radius, gap));
}

template <typename R>
struct Rotation {
  R cosine, sine, length;

  // Turns (x, y) into (length, 0).
  JAXSOLVE_INLINE Rotation(R x, R y) {
    const R square = std::fma(x, x, y * y);
    const R inverse = reciprocal_sqrt(square);
    const bool negligible = square < WorkingRange<R>::kLeastSquare;
    cosine = negligible ? R(1) : x * inverse;
    sine = negligible ? R(0) : y * inverse;
    length = negligible ? x : square * inverse;
  }
};

// Takes a sweep's rotations of neighbouring columns, and keeps the one between two in registers.
template <typename Layout, bool kIsWanted>
class TurningColumns {
 public:
  JAXSOLVE_INLINE TurningColumns(const Layout& matrix, int first) : matrix_(matrix) {
    if constexpr (kIsWanted) left_ = matrix.my_rows(first);
  }

  // Apart from `turn`, since the compiler may not move a load across a store.
  JAXSOLVE_INLINE void fetch(int j) {
    if constexpr (kIsWanted) right_ = matrix_.my_rows(j);
  }

  // Turns column j and the one that was fetched.
  template <typename Turn>
  JAXSOLVE_INLINE void turn(int j, const Turn& rotation) {
    if constexpr (kIsWanted) {
      typename Layout::RowPack done;
#pragma unroll
      for (int r = 0; r < Layout::kRows; ++r) {
        done[r] = left_[r] * rotation.cosine + right_[r] * rotation.sine;
        left_[r] = right_[r] * rotation.cosine - left_[r] * rotation.sine;
      }
      matrix_.my_rows(j) = done;
    }
  }

  JAXSOLVE_INLINE void finish(int last) const {
    if constexpr (kIsWanted) matrix_.my_rows(last) = left_;
  }

 private:
  const Layout& matrix_;
  typename Layout::RowPack left_, right_;
};

template <bool kVectors, typename Layout>
JAXSOLVE_INLINE void chase_bulge(const Layout& matrix, RowRange block) {
  using R = Real<typename Layout::Scalar>;
  const bool writer = Layout::Lanes::lane() == 0;
  R diagonal = matrix.settled(block.first).diagonal;
  R lead = diagonal -
           wilkinson_shift(matrix.settled(block.last - 1).diagonal, matrix.settled(block.last));
  R cosine = 1, sine = 1;
  auto below = matrix.settled(block.first + 1);
  TurningColumns<Layout, kVectors> vectors(matrix, block.first);
  [[maybe_unused]] constexpr int kUnroll = Layout::kOrder == 32 && sizeof(R) == 4 ? 4 : 2;
#pragma unroll kUnroll
  for (int i = block.first; i < block.last; ++i) {
    const auto next_below = matrix.settled(i + 2);
    vectors.fetch(i + 1);
    const R coupling = cosine * below.coupling;
    const Rotation<R> rotation(lead, sine * below.coupling);
    cosine = rotation.cosine;
    sine = rotation.sine;
    const R mixed = (below.diagonal - diagonal) * sine + (coupling + coupling) * cosine;
    if (writer) matrix.swept(i) = {std::fma(sine, mixed, diagonal), rotation.length};
    diagonal = std::fma(-sine, mixed, below.diagonal);
    lead = cosine * mixed - coupling;
    below = next_below;
    vectors.turn(i, rotation);
  }
  if (writer) matrix.swept(block.last) = {diagonal, lead};
  vectors.finish(block.last);
}

// Copies a swept block back. Returns a set bit for each of its rows that has come loose from the
// one above. The test is relative to the neighbours, which keeps small eigenvalues where it can.
template <typename Layout, typename R>
JAXSOLVE_INLINE typename Layout::RowBits settle(const Layout& matrix, RowRange block, R floor) {
  using Lanes = typename Layout::Lanes;
  typename Layout::RowBits loose = 0;
#pragma unroll
  for (int base = 0; base < Layout::kOrder; base += Layout::kLanes) {
    const int j = base + Lanes::lane();
    bool negligible = false;
    if (j >= block.first && j <= block.last) {
      const auto row = matrix.swept(j);
      const R above = matrix.swept(std::max(j - 1, block.first)).diagonal;
      const R size = std::fabs(row.diagonal) + std::fabs(above);
      negligible = std::fabs(row.coupling) <= size * (Limits<R>::epsilon() / 4) + floor;
      matrix.settled(j) = row;
    }
    loose |= decltype(loose){Lanes::ballot(negligible)} << base;
  }
  return loose;
}

// Takes the tridiagonal matrix from `swept`, leaves its eigenvalues on the diagonal of `settled`,
// and tells whether they converged. `largest` is the size of the largest entry of A.
template <bool kVectors, typename Layout, typename R>
JAXSOLVE_INLINE bool diagonalize(const Layout& matrix, R largest) {
  constexpr int kSweepsPerRow = 30;
  // A steeply graded block can lose its shift to rounding. It then gets the normwise test.
  constexpr int kPatience = 6;
  const R underflow_floor = WorkingRange<R>::kLeastLength;
  const R normwise_floor = largest * (Limits<R>::epsilon() / 4);

  auto coupled = (typename Layout::RowBits{2} << (matrix.n - 1)) - 2;
  RowRange block = {0, matrix.n - 1};
  int stalled = 0;
  for (int sweep = 0;; ++sweep) {
    coupled &= ~settle(matrix, block, stalled < kPatience ? underflow_floor : normwise_floor);
    simt::sync_warp();
    if (simt::ballot(coupled != 0) == 0 || sweep == kSweepsPerRow * matrix.n) break;
    if (coupled != 0) {
      const RowRange next = RowRange::last_of(coupled);
      stalled = next.last == block.last ? stalled + 1 : 0;
      block = next;
      chase_bulge<kVectors>(matrix, block);
    }
    simt::sync_warp();
  }
  return coupled == 0;
}

}  // namespace jaxsolve
