// Cholesky factorisation in the registers of a square grid of threads, without square roots:
// A = U^H D^-1 U, where D is the diagonal of U. The upper triangle is dealt cyclically over the
// grid, so the threads' work stays equal as it shrinks, and each entry that a thread reads from
// shared memory serves a whole line of its own.
#pragma once

#include "device/corner.h"
#include "device/limits.h"
#include "device/team.h"
#include "device/unrolled.h"

namespace jaxsolve {

// The matrix lies at the end of one of order N, whose first steps are skipped. Indices are those
// of the larger one. `kSide` more columns may hold right-hand sides, for the same steps.
template <typename T, int N, int kSide, bool kHasSides>
class CholeskyGrid {
  static_assert(N % kSide == 0);
  static constexpr int kSize = kChunkSize<T>, kColumns = N / kSide + kHasSides;
  static constexpr int kChunks = ceil_div(kColumns, kSize), kPitch = kChunks | 1;

 public:
  using R = Real<T>;
  using Row = Team<kSide>;
  static constexpr int kSlots = N / kSide, kThreads = kSide * kSide;

  struct Storage {
    // The finished rows of the current slot, with zeros up to the diagonal.
    Chunk<T> strip[kSide][kSide * kPitch + 1];
    struct alignas(2 * sizeof(R)) {
      R value, inverse;
    } pivots[N];
    // For the substitution: two of each, which take turns.
    T squares[2][kSide][kSide + 1], sums[2][2][kSide];
  };

  // Entry (p, q) is that of `row(p)` and `column(q)`, for q >= p. The sides have q = kSlots.
  T entries[kSlots][kColumns];

  JAXSOLVE_INLINE CholeskyGrid(Storage& storage, int n) : storage_(storage), first_(N - n) {}

  static JAXSOLVE_INLINE int row(int p = 0) {
    return p * kSide + unsigned(simt::thread()) / kSide % kSide;
  }
  static JAXSOLVE_INLINE int column(int q = 0) { return q * kSide + Row::lane(); }

  static JAXSOLVE_INLINE void sync() {
    kThreads > kWarpSize ? simt::sync_warps() : simt::sync_warp();
  }

  // A `target` that has data gets the factor with square roots, or else its adjoint, and zeros.
  JAXSOLVE_INLINE void factor(Corner<T> target, bool upper) {
#pragma unroll
    for (int p = 0; p < kSlots; ++p) {
      if (row() == column()) storage_.pivots[row(p)].value = 0;
    }
    unrolled<kSlots>([&](auto slot) {
      constexpr int kTop = decltype(slot)::value;
      const int start = std::max(first_ - kTop * kSide, 0);
      if (start >= kSide) return;
      if (row() == column()) settle_diagonal<kTop>();
      publish<kTop>(start);
#pragma unroll 1
      for (int k = start; k < kSide; ++k) {
        sync();
        eliminate<kTop>(k);
      }
      if (target.data == nullptr) return;
      store_strip(storage_, first_, kTop, target.data, target.pitch, upper);
      sync();
    });
  }

  // For a block's other warps, while the grid factors for a target.
  static JAXSOLVE_INLINE void stand_by(int n) {
#pragma unroll 1
    for (int left = n + ceil_div(n, kSide); left > 0; --left) sync();
  }

  // The first that is not positive, counted from 1 in the matrix itself, or zero.
  template <typename Lanes>
  JAXSOLVE_INLINE int failed_pivot() const {
    int left = 0;
#pragma unroll 1
    for (int i = first_ + Lanes::lane(); i < N && left == 0; i += kWarpSize / Lanes::kPerWarp) {
      if (!(storage_.pivots[i].value >= Limits<T>::min())) left = N - i;
    }
    left = Lanes::max(left);
    return left == 0 ? 0 : N - left - first_ + 1;
  }

  // Writes the solutions for the sides `side` and `side + 1`.
  JAXSOLVE_INLINE void substitute(int side, T (*solutions)[N]) const {
    const int own = row() % 2, j = column();
    T x[kSlots][2];
    unrolled<kSlots>([&](auto turn) {
      constexpr int p = kSlots - 1 - decltype(turn)::value;
      if ((p + 1) * kSide <= first_) return;
      // Divided by its pivot, a row's terms have the size of its unknown, and stay in range.
      const R inverse = row(p) < first_ ? 0 : storage_.pivots[row(p)].inverse;
      T sums[2];
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        sums[s] = j == side + s ? entries[p][kSlots] * inverse : T(0);
#pragma unroll
        for (int q = kSlots - 1; q > p; --q)
          sums[s] = multiply_add(entries[p][q] * -inverse, x[q][s], sums[s]);
      }
      // Each half of a row adds up for one side.
      const bool is_upper = j >= kSide / 2;
      const T of_partner = Row::broadcast(is_upper ? sums[0] : sums[1], j ^ kSide / 2);
      const T sum = Team<kSide / 2>::sum((is_upper ? sums[1] : sums[0]) + of_partner);
      if (j % (kSide / 2) == 0) storage_.sums[p % 2][is_upper][row()] = sum;
      storage_.squares[p % 2][row()][j] = entries[p][p] * inverse;
      sync();
      const T value = solve_square(storage_.squares[p % 2][j], storage_.sums[p % 2][own][j]);
      if (row() < 2) solutions[own][column(p)] = value;
#pragma unroll
      for (int s = 0; s < 2; ++s) x[p][s] = Team<2 * kSide>::broadcast(value, s * kSide + j);
    });
    sync();
  }

 private:
  // Without a branch, which would hold up the products around it.
  static JAXSOLVE_INLINE R inverse_of(R pivot) {
    const R scale = pivot > 1 ? R(0.125) : R(1);
    const R scaled = pivot * scale, estimate = simt::normal_reciprocal(scaled);
    if constexpr (sizeof(R) == 8) return estimate * scale;
    // A bias would move the least eigenvalue.
    return std::fma(estimate, std::fma(-scaled, estimate, R(1)), estimate) * scale;
  }

  // The diagonal waits in shared memory, and takes a slot's updates in one sum. Where its entries
  // are equal they all round alike, so a rounding at each step could hide a singular matrix.
  template <int kTop>
  JAXSOLVE_INLINE void settle_diagonal() {
#pragma unroll
    for (int p = kTop; p < kSlots; ++p) {
      R& total = storage_.pivots[row(p)].value;
      total += real(entries[p][p]);
      entries[p][p] = T(p == kTop ? total : 0);
    }
  }

  template <int kTop>
  JAXSOLVE_INLINE void publish(int k) const {
    const R pivot = real(entries[kTop][kTop]), inverse = inverse_of(pivot);
    if (row() == k && column() == k) storage_.pivots[row(kTop)] = {pivot, inverse};
    if (row() != k) return;
#pragma unroll
    for (int c = kTop / kSize; c < kChunks; ++c) {
      Chunk<T>& chunk = storage_.strip[row()][column() * kPitch + c];
      const auto entry = [&](int q) {
        return q > kTop || column() > row() ? entries[kTop][q] : T(0);
      };
      if (c * kSize >= kTop && (c + 1) * kSize <= kColumns) {
        Chunk<T> whole;
#pragma unroll
        for (int e = 0; e < kSize; ++e) whole[e] = entry(c * kSize + e);
        chunk = whole;
        continue;
      }
#pragma unroll
      for (int q = c * kSize; q < (c + 1) * kSize; ++q) {
        if (q >= kTop && q < kColumns) chunk[q % kSize] = entry(q);
      }
    }
  }

  // The step of row k in slot `kTop`.
  template <int kTop>
  JAXSOLVE_INLINE void eliminate(int k) {
    const auto [pivot, inverse] = storage_.pivots[kTop * kSide + k];
    const Divisor<R> divisor(pivot);
    Chunk<T> right[kChunks], left;
#pragma unroll
    for (int c = kTop / kSize; c < kChunks; ++c)
      right[c] = storage_.strip[k][column() * kPitch + c];
#pragma unroll
    for (int p = kTop; p < kSlots; ++p) {
      if (p == kTop || p % kSize == 0) left = storage_.strip[k][row() * kPitch + p / kSize];
      // The small kernels take these orders' derivatives, so equal rows must cancel as they do
      // there.
      const T entry = -conj(left[p % kSize]);
      const T multiplier = N <= limits::kSmallWideOrder ? divisor.divide(entry) : entry * inverse;
#pragma unroll
      for (int q = p; q < kColumns; ++q)
        entries[p][q] = multiply_add(multiplier, right[q / kSize][q % kSize], entries[p][q]);
    }
    publish<kTop>(k + 1);
  }

  // Neighbouring lanes write neighbouring entries, whichever way the strip lies.
  static JAXSOLVE_APART void store_strip(const Storage& storage, int first, int top, T* target,
                                         int pitch, bool upper) {
    const int down = upper ? row() : column(), across = upper ? column() : row();
    const int i = top * kSide + down - first;
    if (i < 0) return;
    const R pivot = storage.pivots[i + first].value, scale = reciprocal_sqrt(pivot);
    const unsigned byte_step = (upper ? 1 : pitch) * sizeof(T);
    T* line = target + (upper ? i * pitch : i);
#pragma unroll
    for (int c = 0; c * kSize < kSlots; ++c) {
      Chunk<T> chunk = {};
      if ((c + 1) * kSize > top) chunk = storage.strip[down][across * kPitch + c];
#pragma unroll
      for (int q = c * kSize; q < std::min((c + 1) * kSize, +kSlots); ++q) {
        const int j = q * kSide + across - first;
        const T entry = (j < i ? T(0) : j == i ? T(pivot) : chunk[q % kSize]) * scale;
        if (j >= 0) *simt::advanced(line, j, byte_step) = upper ? entry : conj(entry);
      }
    }
  }

  // A lane has one row of the square on the diagonal, and gets that unknown.
  static JAXSOLVE_INLINE T solve_square(const T* own_row, T value) {
#pragma unroll(kSide > 8 ? 5 : kSide)
    for (int k = kSide - 1; k > 0; --k) {
      const T known = Row::broadcast(value, k), entry = own_row[k];
      if (column() < k) value = multiply_add(-entry, known, value);
    }
    return value;
  }

  Storage& storage_;
  int first_;
};

}  // namespace jaxsolve
