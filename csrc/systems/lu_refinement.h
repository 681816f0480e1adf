// The refinement that jaxsolve/dense/lu/_refinement.py explains, with its constants.
//
// `Factors` has `at(i, j)` for the packed factors, `source(i)` for their order, and `row_shift(i)`
// and `column_shift(j)`. `AllLines` is `Lines`, `BlockLines` or `StripLines`.
#pragma once

#include "device/lines.h"
#include "device/scaling.h"
#include "device/status.h"

namespace jaxsolve {

template <typename AllLines, typename Factors>
JAXSOLVE_INLINE bool has_units_on_both_sides(AllLines lines, const Factors& factors) {
  constexpr int kOffset = 1 << 15;  // since no term of a total may be negative
  const auto spread = [&](auto shift) {
    float highest = 0, lowest = 0;
    lines.own([&](int, int i) {
      highest = std::fmax(highest, float(kOffset + shift(i)));
      lowest = std::fmax(lowest, float(kOffset - shift(i)));
    });
    return lines.join(highest, Larger()) + lines.join(lowest, Larger()) - 2 * kOffset;
  };
  const float rows = spread([&](int i) { return factors.row_shift(i); });
  const float columns = spread([&](int j) { return factors.column_shift(j); });
  return std::fmin(rows, columns) > 1 && rows + columns > 8;
}

// An unknown is tiny if it is so many bits below the largest. A solution is graded if it has more
// tiny ones than chance would give it.
inline constexpr int kTinyBits = 12;
constexpr int least_tiny_unknowns(int n) { return 2 + n / 64; }

// Watches the unknowns of one column, by their `size_key`s.
template <typename T>
class GradingProbe {
 public:
  JAXSOLVE_INLINE void see(T unknown) {
    const int key = size_key(unknown);
    largest_ = std::max(largest_, key);
    second_least_ = std::min(second_least_, std::max(least_, key));
    least_ = std::min(least_, key);
  }

  // The biased exponent of the largest.
  JAXSOLVE_INLINE int level() const { return largest_ >> Binary<Real<T>>::kKeyFraction; }

  // The keys below this are tiny. Near underflow, only that of zero is.
  static JAXSOLVE_INLINE int tiny_beside(int level) {
    return level > kTinyBits ? (level - kTinyBits) << Binary<Real<T>>::kKeyFraction : level > 0;
  }

  // Two stands for two or more.
  JAXSOLVE_INLINE int count_below(int tiny) const {
    return (least_ < tiny) + (second_least_ < tiny);
  }

  JAXSOLVE_INLINE bool tripped() const { return second_least_ < tiny_beside(level()); }

  // Where the lanes of a team have seen the column between them.
  template <typename Lanes>
  JAXSOLVE_INLINE bool tripped_in() const {
    const int tiny = tiny_beside(Lanes::max(level()));
    const unsigned lanes = Lanes::ballot(least_ < tiny);
    return second_least_ < tiny || (lanes & (lanes - 1)) != 0;
  }

 private:
  static constexpr int kHighest = std::numeric_limits<int>::max();
  int largest_ = 0, least_ = kHighest, second_least_ = kHighest;
};

// One column of A x = b, or of A^T x = b. Its entries are `pitch` apart.
template <typename T>
struct SolvedColumn {
  const T* a;
  const T* b;  // or null, for a column of the identity
  T* x;
  int64_t pitch;
  bool is_transposed;
  bool is_wanted;  // if not, nothing above is touched
  int column;

  JAXSOLVE_INLINE T side(int64_t i) const { return b == nullptr ? T(i == column) : b[i * pitch]; }
};

// The scaled system, with its rows in the order of the factors.
template <typename T, typename Factors>
class OrderedSystem {
 public:
  // Where a line is in the caller's arrays, and the exponent of two that scales it.
  struct Line {
    int64_t index;
    int shift;
  };

  JAXSOLVE_INLINE OrderedSystem(const Factors& factors, const T* a, int n, bool is_transposed)
      : factors_(factors), a_(a), n_(n), is_transposed_(is_transposed) {}

  JAXSOLVE_INLINE Line equation(int i) const { return is_transposed_ ? column(i) : row(i); }
  JAXSOLVE_INLINE Line unknown(int j) const { return is_transposed_ ? row(j) : column(j); }

  JAXSOLVE_INLINE T entry(int i, int j) const {
    const Line down = row(is_transposed_ ? j : i), across = column(is_transposed_ ? i : j);
    return shifted(a_[down.index * n_ + across.index], down.shift + across.shift);
  }

  template <typename AllLines, typename Vector>
  JAXSOLVE_INLINE void solve(AllLines lines, Vector& r) const {
    const auto at = [&](int i, int k) {
      return factors_.at(is_transposed_ ? k : i, is_transposed_ ? i : k);
    };
#pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) lines.substitute(at, turn == 1, turn == is_transposed_, r);
  }

 private:
  JAXSOLVE_INLINE Line row(int i) const {
    const int source = factors_.source(i);
    return {source, factors_.row_shift(source)};
  }
  JAXSOLVE_INLINE Line column(int j) const { return {j, factors_.column_shift(j)}; }

  const Factors& factors_;
  const T* a_;
  int n_;
  bool is_transposed_;
};

// Corrects a finite x in place, if it is graded or the matrix `has_units` on both sides. `y` and
// `r` are vectors to work in.
template <typename T, typename AllLines, typename Factors, typename Vector>
JAXSOLVE_INLINE Status refine_column(AllLines lines, const Factors& factors, SolvedColumn<T> solved,
                                     bool has_units, Vector& y, Vector& r) {
  using R = Real<T>;
  constexpr int kCorrections = 8, kRecent = 4;
  constexpr R kEps = Limits<R>::epsilon();
  const OrderedSystem<T, Factors> system(factors, solved.a, lines.n, solved.is_transposed);
  const auto x = [&](int j) -> T& { return solved.x[system.unknown(j).index * solved.pitch]; };
  const auto own = [&](auto visit) {
    if (solved.is_wanted) lines.own(visit);
  };

  float level = 0;
  own([&](int slot, int j) {
    y[slot] = x(j);
    level = std::fmax(level, float(SideScale<T>::level(y[slot], -system.unknown(j).shift)));
  });
  constexpr int kTop = 3 * Binary<R>::kSlack;
  const int excess = int(lines.join(level, Larger())) - SideScale<T>::level(T(1)) - kTop;
  float tiny_unknowns = 0;
  own([&](int slot, int j) {
    y[slot] = shifted(y[slot], -system.unknown(j).shift - excess);
    tiny_unknowns += largest_part(y[slot]) < Binary<R>::power(kTop - kTinyBits);
  });
  const bool is_graded = lines.join(tiny_unknowns, Add()) >= least_tiny_unknowns(lines.n);
  solved.is_wanted &= has_units || is_graded;
  if (!lines.anywhere(solved.is_wanted)) return kOk;

  const R tolerance = (4 + std::sqrt(R(lines.n)) / 2) * kEps;
  R worst = 0, earlier_worst = 0;  // of the residuals that are far from rounding errors
  bool has_changed = false;
#pragma unroll 1
  for (int step = 0;; ++step) {
    R largest = 0;
    if (step > kCorrections - kRecent) earlier_worst = std::fmax(earlier_worst, worst);
    worst = 0;
    const bool reads = solved.is_wanted || AllLines::kSharesMatrix;
    lines.multiply([&](int i, int j) { return reads ? system.entry(i, j) : T(0); }, y,
                   [&](int slot, int i, T product, R terms) {
                     r[slot] = T(0);
                     if (!solved.is_wanted) return;
                     const auto equation = system.equation(i);
                     const T side = shifted(solved.side(equation.index), equation.shift - excess);
                     const R size = largest_part(side - product);
                     terms += largest_part(side) + Limits<R>::min() / (kEps * kEps);
                     const bool is_missed = size > tolerance * terms;
                     if (is_missed) r[slot] = side - product;
                     if (is_missed) largest = std::fmax(largest, size);
                     if (size > std::sqrt(kEps) * terms) worst = std::fmax(worst, size);
                   });
    worst = lines.join(worst, Larger());
    const bool is_missed = lines.join(largest, Larger()) > 0;
    if (step == kCorrections || !lines.anywhere(is_missed)) break;
    system.solve(lines, r);
    if (is_missed) own([&](int slot, int) { y[slot] = y[slot] + r[slot]; });
    has_changed |= is_missed;
  }

  FinitenessProbe<T> probe;
  own([&](int slot, int j) {
    probe.see(y[slot] = shifted(y[slot], system.unknown(j).shift + excess));
  });
  const bool is_finite = lines.join(float(probe.tripped()), Larger()) == 0;
  const bool has_stalled = earlier_worst > 0 && 2 * worst > earlier_worst;
  if (!has_changed) return kOk;
  if (has_stalled || !is_finite) return has_units ? kUnstable : kOk;
  own([&](int slot, int j) { x(j) = y[slot]; });
  return kOk;
}

// The same for a team. The warp's lanes may just have written x.
template <typename T, int kSlots, typename Factors>
JAXSOLVE_INLINE Status refine_if_needed(Lines<kSlots> lines, const Factors& factors,
                                        SolvedColumn<T> solved) {
  const bool has_units = has_units_on_both_sides(lines, factors);
  T y[kSlots] = {}, r[kSlots] = {};
  simt::sync_warp();
  const Status status = refine_column(lines, factors, solved, has_units, y, r);
  simt::sync_warp();
  return status;
}

}  // namespace jaxsolve
