// LU factorisation with partial pivoting by one team. Rows stay in their lanes while they are
// eliminated, and are put in pivot order once, at the end.
#pragma once

#include "device/size_classes.h"
#include "lu/equilibration.h"
#include "lu/lu.h"
#include "lu/small_refinement.h"
#include "systems/checks.h"
#include "systems/small_wide.h"

namespace jaxsolve {

// The kernels other than the narrow solve have fewer classes, since each takes seconds to compile.
// clang-format off
using CoarseLuSizes = SizeClasses<
    SizeClass< 4,  1,  2,  2>,
    SizeClass< 8,  2,  2,  4>,
    SizeClass<16,  4,  8, 16>,
    SizeClass<32, 16, 16, 32>>;
// clang-format on

// `kIsCoarse` is for the classes above. Without `kExactPivots`, candidates in double precision that
// agree to 20 bits count as equal.
template <typename RowsLayout, bool kIsCoarse = false, bool kExactPivots = false>
class SmallLu {
 public:
  using Layout = RowsLayout;
  using Option = bool;  // whether to solve with the transpose
  using T = typename Layout::Scalar;
  using R = Real<T>;
  static constexpr int N = Layout::kOrder, kLanes = Layout::kLanes, kSlots = Layout::kSlots;

  // Left to itself, the compiler would give the rare work some of the smallest classes' warps, and
  // spill the registers of the largest.
  static constexpr int kRowWords = sizeof(typename Layout::Rows) / 4;
  static constexpr bool kFitsIn128 =
      (sizeof(T) == 4 && N <= 32) || (kRowWords <= 64 && (N <= 8 || sizeof(R) == 4));
  static constexpr int kMaxRegisters = kRowWords <= 24                           ? 72
                                       : kRowWords <= (sizeof(T) == 4 ? 36 : 32) ? 80
                                       : kFitsIn128                              ? 128
                                       : kRowWords <= 72                         ? 168
                                                                                 : 255;

  static constexpr bool kRefines = true, kInverts = true;

  Status status = kOk;

  JAXSOLVE_INLINE SmallLu(typename Layout::Tile& tile, SmallMember<T> member, bool transpose)
      : tile_(tile),
        factors_(tile.matrices[Lanes::index()]),
        member_(member),
        transpose_(transpose) {
    R squares[kSlots];
    load_rows(squares);
    bool is_even = true;
    lines().own([&](int slot, int) { is_even &= is_like_longest(squares[slot], longest_); });
    warp_is_scaled_ = simt::ballot(member.exists && !is_even) != 0;
    if (__builtin_expect(warp_is_scaled_, false)) {
      is_scaled_ = Lanes::any(!is_even);
      scale();
      load_rows(squares);
      FinitenessProbe<R> probe;
      lines().own([&](int slot, int) { probe.see(squares[slot]); });
      if (Lanes::any(probe.tripped())) status = kNotFinite;
    }
    Lanes::sync();
    int positions[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) positions[slot] = kUnplaced;
    if constexpr (kIsRolled) {
      eliminate_in_loops(positions);
    } else {
#pragma unroll
      for (int k = 0; k < N; ++k) take_step(positions, k, {k, N}, k);
    }
    reorder(positions);
  }

  template <typename Side>
  JAXSOLVE_INLINE SideScale<T> load(T (&y)[kSlots], Side b) const {
    const auto source = [&](int slot) { return transpose_ ? Layout::row(slot) : origins_[slot]; };
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) y[slot] = b(source(slot));
    if (!warp_is_scaled_) return SideScale<T>(0);
    const auto shift = [&](int slot) { return exponent(transpose_, source(slot)); };
    const int level = lines().template total<float>(
        Larger(), [&](int slot) { return SideScale<T>::level(y[slot], shift(slot)); });
    const SideScale<T> scale(is_scaled_ ? level : 0);
    lines().own([&](int slot, int) { y[slot] = scale.in(y[slot], shift(slot)); });
    return scale;
  }

  JAXSOLVE_INLINE void solve(T (&y)[1][kSlots]) {
    Lanes::sync();  // keeps the compiler from holding the factors in registers between columns
    if (transpose_) return factors_.solve_transposed(y[0]);
    solve_lower(y);
    factors_.solve_upper(y);
  }

  // The longest row stands in for the lengths of the columns, which are not known yet. The probe
  // is small, so that a tiny column does not make its image overflow.
  template <int kCount>
  JAXSOLVE_INLINE bool check(T (&y)[kCount][kSlots], const SmallCriteria<R, N>& criteria) {
    T(&probe)[kSlots] = y[kCount - 1];
    constexpr int kShift = 2 * Binary<R>::kSlack - 4;
    const R size = Binary<R>::power((Binary<R>::exponent_of(longest_) >> 1) - kShift);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      probe[slot] = criteria.probe[Layout::row(slot)] * size;
    solve_lower(y);
    R amplified = 0, squared_length = 0;
#pragma unroll
    for (const T& entry : probe) amplified = std::fmax(amplified, largest_part(entry));
    factors_.solve_upper(y);
#pragma unroll
    for (const T& entry : probe) squared_length += norm_squared(entry * Binary<R>::power(kShift));
    const bool is_amplified = amplified > criteria.plain_amplification * size;
    const bool is_large = !(Lanes::sum(squared_length) <= criteria.plain_image);
    const bool is_suspect = status == kOk && (is_amplified || is_large);
    if (__builtin_expect(simt::ballot(is_suspect) != 0, false)) {
      const Status verdict = review(probe, criteria, Lanes::any(is_amplified));
      if (Lanes::any(is_suspect)) status = verdict;
    }
    return !transpose_;
  }

  JAXSOLVE_INLINE void finish(T (&y)[kSlots], SideScale<T> scale) {
    if (!warp_is_scaled_) {
      GradingProbe<T> grading;
      lines().own([&](int slot, int) { grading.see(y[slot]); });
      may_be_graded_ |= grading.template tripped_in<Lanes>();
      return;
    }
    lines().own([&](int slot, int) {
      y[slot] = scale.out(y[slot], exponent(!transpose_, target_row(slot)));
    });
  }

  JAXSOLVE_INLINE int target_row(int slot) const {
    return transpose_ ? origins_[slot] : Layout::row(slot);
  }

  JAXSOLVE_INLINE void refine(const SmallSystems<T>& systems, WorkSplit split) const {
    refine(systems, split, may_be_graded_ || warp_is_scaled_ ? ~0u : 0);
  }

  // Bit j % N of `graded` is set if the share's column j may be so.
  JAXSOLVE_INLINE void refine(const SmallSystems<T>& systems, WorkSplit split,
                              unsigned graded) const {
    if (__builtin_expect(warp_is_scaled_ || simt::ballot(graded != 0) != 0, false))
      refine_share<Layout>(systems, split, transpose_, warp_is_scaled_, graded);
  }

  JAXSOLVE_INLINE void share_factors() const {}

  JAXSOLVE_INLINE void solve(LaneColumns<Layout>& columns) {
    if (transpose_) {
      columns.template substitute<true, true>(factors_.upper, member_.n);
      columns.template substitute<false, true>(factors_.upper, member_.n);
    } else {
      columns.template substitute<false>(factors_.upper, member_.n);
      columns.template substitute<true>(factors_.upper, member_.n);
    }
  }

  static JAXSOLVE_INLINE SideScale<T> scale_for(int level) { return SideScale<T>(level); }
  JAXSOLVE_INLINE int row_of_b(int i) const { return transpose_ ? i : stored().source(i); }
  JAXSOLVE_INLINE int row_of_x(int i) const { return transpose_ ? stored().source(i) : i; }
  JAXSOLVE_INLINE bool has_shifts() const { return is_scaled_; }
  JAXSOLVE_INLINE int shift_of_b(int i) const { return is_scaled_ ? exponent(transpose_, i) : 0; }
  JAXSOLVE_INLINE int shift_of_x(int i) const { return is_scaled_ ? exponent(!transpose_, i) : 0; }
  JAXSOLVE_INLINE FactorsInTile<Layout> stored() const { return {is_scaled_}; }

 private:
  using Lanes = typename Layout::Lanes;
  using Factors = TriangularFactors<Layout>;
  static constexpr int kUnplaced = N, kPackSize = Layout::kPackSize;
  // Unrolled, these would overflow the instruction cache, or spend long on their padding.
  static constexpr bool kIsRolled =
      N > 16 && (N > 32 || kIsComplex<T> || (kIsCoarse && sizeof(T) == 8));

  // A range of the columns in the registers.
  struct Columns {
    int begin, end;
  };

  // NaN is above infinity, so that some row always wins and the order stays a permutation.
  using Key = std::conditional_t<kExactPivots && sizeof(R) == 8, int64_t, int>;
  static JAXSOLVE_INLINE Key key_of(R size) {
    return kExactPivots ? Key(magnitude_bits(size)) : size_key(size);
  }

  JAXSOLVE_INLINE Lines<kSlots> lines() const { return Layout::lines(member_.n); }

  JAXSOLVE_INLINE int16_t& exponent(bool of_column, int i) const {
    return tile_.exponents[of_column][i][Lanes::index()];
  }

  JAXSOLVE_INLINE void load_rows(R (&squares)[kSlots]) {
    R longest = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors_.upper.read(Layout::row(slot), factors_.rows[slot], 0, N);
      squares[slot] = 0;
#pragma unroll
      for (const T& entry : factors_.rows[slot]) squares[slot] += norm_squared(entry);
      if (Layout::row(slot) < member_.n) longest = std::fmax(longest, squares[slot]);
    }
    longest_ = Lanes::max(longest);
  }

  JAXSOLVE_INLINE void scale() {
    int rows[kSlots], columns[kSlots];
    equilibrate<T>(
        lines(), [&](int i, int j) -> T& { return factors_.upper.at(i, j); }, is_scaled_, rows,
        columns);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      exponent(false, Layout::row(slot)) = rows[slot];
      exponent(true, Layout::row(slot)) = columns[slot];
    }
  }

  // L comes from the tile each time, which leaves its registers free for the rare work.
  template <int kCount>
  JAXSOLVE_INLINE void solve_lower(T (&y)[kCount][kSlots]) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors_.upper.read(Layout::row(slot), factors_.rows[slot], 0, (slot + 1) * kLanes);
    }
    factors_.solve_lower(y);
  }

  JAXSOLVE_INLINE Status review(T (&x)[kSlots], const Criteria<R>& criteria,
                                bool is_amplified) const {
    const int n = member_.n;
    R lengths[kSlots] = {};
    lines().own([&](int slot, int j) {
      R down = Binary<R>::power(Binary<R>::kBias), squared = 0;  // of the column times `down`
#pragma unroll 4
      for (int i = 0; i < n; ++i) {
        T entry = member_.a[i * n + j];
        if (warp_is_scaled_) entry = shifted(entry, exponent(false, i) + exponent(true, j));
        const R lower = std::fmin(down, unit_scale(largest_part(entry)));
        const R ratio = lower * unit_scale(down);
        squared = squared * ratio * ratio + norm_squared(entry * lower);
        down = lower;
      }
      lengths[slot] = std::sqrt(squared) * unit_scale(down);
    });
    const auto at = [&](int i, int j) { return factors_.upper.at(i, j); };
    return review_lu(lines(), at, criteria, lengths, x, is_amplified);
  }

  // Each turn takes the pivots of one pack, hands that to the tile, and moves the others up, so
  // that the next turn's are in the same registers. It stops where the padding starts.
  JAXSOLVE_INLINE void eliminate_in_loops(int (&positions)[kSlots]) {
    constexpr int kWidthStep = 8;
    const int end = round_up(member_.n, kPackSize);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (Layout::row(slot) >= end) positions[slot] = Layout::row(slot);
    }
    int first = 0;
#pragma unroll
    for (int width = N; width > 0; width -= kWidthStep) {
#pragma unroll 1
      for (; end - first > width - kWidthStep; first += kPackSize) {
#pragma unroll
        for (int c = 0; c < kPackSize; ++c) {
          take_step(positions, first + c, {c, width}, typename Layout::Matrix::SpareRow{});
          Lanes::sync();
        }
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          T(&row)[N] = factors_.rows[slot];
          typename Layout::RowPack finished;
#pragma unroll
          for (int c = 0; c < kPackSize; ++c) finished[c] = row[c];
          factors_.upper.pack(Layout::row(slot), first / kPackSize) = finished;
#pragma unroll
          for (int j = 0; j < N; ++j) row[j] = j + kPackSize < width ? row[j + kPackSize] : T(0);
        }
      }
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      factors_.upper.read(Layout::row(slot), factors_.rows[slot], 0, N);
    Lanes::sync();
  }

  // Step k, whose pivot is in the first of `columns`. Its row passes through the tile's row `via`.
  template <typename Row>
  JAXSOLVE_INLINE void take_step(int (&positions)[kSlots], int k, Columns columns, Row via) {
    const Key size = publish_pivot_row(positions, k, columns, via);
    if (status == kOk && size < key_of(Limits<T>::min())) status = at_pivot(kSingular, k + 1);
    if (status == kOk && size > key_of(Limits<T>::max())) status = kNotFinite;
    Lanes::sync();
    if (columns.begin < N - 1) eliminate(positions, columns, via);
  }

  // Places the unplaced row with the largest candidate, and returns that size.
  template <typename Row>
  JAXSOLVE_INLINE Key publish_pivot_row(int (&positions)[kSlots], int k, Columns columns, Row via) {
    Key best = -1;
    int best_slot = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const T entry = factors_.rows[slot][columns.begin];
      const Key size = key_of(kIsComplex<T> ? sum_of_parts(entry) : real(entry));
      if (positions[slot] == kUnplaced && size > best) {
        best = size;
        best_slot = slot;
      }
    }
    const Key largest = Lanes::max(best);
    const bool won = simt::lowest_bit(Lanes::ballot(best == largest)) == Lanes::lane();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (won && slot == best_slot) {
        positions[slot] = k;
        factors_.upper.write(via, factors_.rows[slot], columns.begin, columns.end);
      }
    }
    return largest;
  }

  template <typename Row>
  JAXSOLVE_INLINE void eliminate(const int (&positions)[kSlots], Columns columns, Row via) {
    const int k = columns.begin;
    T pivot_row[N];
    factors_.upper.read(via, pivot_row, k, columns.end);
    const Divisor<T> pivot(pivot_row[k]);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      T(&row)[N] = factors_.rows[slot];
      const bool unplaced = positions[slot] == kUnplaced;
      const T multiplier = unplaced ? pivot.divide(row[k]) : T(0);
      if (unplaced) row[k] = multiplier;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (j > k && j < columns.end) row[j] = multiply_add(-multiplier, pivot_row[j], row[j]);
      }
    }
  }

  // Leaves L in the tile too, below U.
  JAXSOLVE_INLINE void reorder(const int (&positions)[kSlots]) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      factors_.upper.write(positions[slot], factors_.rows[slot], 0, N);
      tile_.pivot_rows[positions[slot]][Lanes::index()] = Layout::row(slot);
    }
    Lanes::sync();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      origins_[slot] = tile_.pivot_rows[Layout::row(slot)][Lanes::index()];
    }
  }

  typename Layout::Tile& tile_;
  Factors factors_;
  SmallMember<T> member_;
  bool transpose_, is_scaled_ = false, warp_is_scaled_, may_be_graded_ = false;
  R longest_;            // the squared length of the longest row
  int origins_[kSlots];  // the rows of the matrix that this lane's rows of the factors came from
};

}  // namespace jaxsolve
