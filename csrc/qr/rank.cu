// The rank test of jaxsolve/dense/qr/_rank.py, which explains its steps, in one launch.
#include "qr/panel_top.h"
#include "systems/chip.h"

namespace jaxsolve {
namespace {

// A team takes the R of one panel.
template <typename T>
__global__ void team_kernel(Stack<const T> r, Real<T> tolerance, Status* status, int lane_bits) {
  const LaneGroup team = {1 << lane_bits};
  const int64_t member = (simt::block() * kWarpSize + warp_lane()) >> lane_bits;
  const int j = team.lane(), n = r.columns, pitch = team.lanes + 1;
  const Tile<T> square = {simt::dynamic_shared<T>() + (warp_lane() - j) * pitch, pitch};
  for (int i = 0; i < n; ++i) {
    simt::copy_async(&square.at(i, j), r.row(member, i) + j, member < r.count && j < n);
  }
  await_tiles();
  const Status verdict = PanelTop<T>(team, square, n).judge_rank(tolerance);
  if (member < r.count && j == 0) status[member] = verdict;
}

constexpr int kSlots = 5, kMaxWarps = 8;

// A block takes a member. Its first warp does all but the passes over the matrix.
template <typename T>
class RankTest {
 public:
  using R = Real<T>;
  using Warp = Team<kWarpSize>;

  constexpr RankTest(SharedLayout& layout, int n, int warps)
      : n_(n),
        tile_(layout.take_tile<T>(n, n)),
        diagonal_(layout.take<Divisor<T>>(padded(n))),
        lengths_(layout.take<R>(padded(n))),
        z_(layout.take<T>(padded(n))),
        weak_(layout.take<T>(padded(n))),
        sums_(layout.take<T>(warps * padded(n))) {}

  JAXSOLVE_INLINE void load(Stack<const T> r, int64_t member) const {
    stage(tile_, r.part(0, 0, n_, n_), member, Reading::kPlain, Part::kUpper);
    await_tiles();
    for (int j = simt::thread(); j < padded(n_); j += simt::threads()) {
      R squared = 0;
      for (int i = 0; i <= j; ++i) squared += norm_squared(tile_.at(i, j));
      lengths_[j] = std::sqrt(squared);
      mirror_column(tile_, j);
    }
    invert_diagonal(tile_, n_, diagonal_);
    simt::sync_block();
  }

  // The result is right in the first warp.
  JAXSOLVE_INLINE Status judge(Stack<const T> a, const R* scales, int64_t member,
                               R tolerance) const {
    const auto distance = [&](int j) {
      return lengths_[j] > 0 ? std::sqrt(norm_squared(tile_.at(j, j))) / lengths_[j] : R(0);
    };
    R least = 1, first = n_;
    for (int j = warp_lane(); j < n_; j += kWarpSize) least = std::fmin(least, distance(j));
    least = -Warp::max(-least);
    const R suspect = std::fmax(least, std::sqrt(Limits<T>::epsilon()));
    for (int j = warp_lane(); j < n_; j += kWarpSize) {
      if (distance(j) <= suspect) first = std::fmin(first, R(j));
    }
    const Status deficient = at_pivot(kRankDeficient, int(-Warp::max(-first)) + 1);
    if (!(least > tolerance)) return deficient;
    return tolerance > 0 && has_weak_direction(a, scales, member, tolerance) ? deficient : kOk;
  }

 private:
  template <typename Visit>
  JAXSOLVE_INLINE void for_each(Visit visit) const {
    for (int j = warp_lane(); j < padded(n_); j += kWarpSize) visit(j);
  }

  JAXSOLVE_INLINE R size_of_z() const {
    R squared = 0;
    for_each([&](int j) { squared += norm_squared(z_[j] * lengths_[j]); });
    return std::sqrt(Warp::sum(squared));
  }

  template <bool kAdjoint>
  JAXSOLVE_INLINE void solve(T* x) const {
    substitute_vector<!kAdjoint, T>({tile_, diagonal_, false}, n_, x);
  }

  JAXSOLVE_INLINE bool has_weak_direction(Stack<const T> a, const R* scales, int64_t member,
                                          R tolerance) const {
    const bool leads = warp_in_block() == 0;
    bool is_weak = false;
    if (leads) {
      for_each([&](int j) { weak_[j] = T(scattered_value<R>(j) * lengths_[j]); });
      solve<true>(weak_);
      R squared = 0;
      for_each([&](int j) { squared += norm_squared(weak_[j]); });
      const R inverse = 1 / std::sqrt(Warp::sum(squared));
      for_each([&](int j) { z_[j] = weak_[j] = weak_[j] * inverse; });
      solve<false>(z_);
      const R size = size_of_z();
      is_weak = !(tolerance * size < 1 && size > 0);
      for_each([&](int j) { z_[j] = z_[j] * (1 / size); });
    }
    pass_over<true>(a, scales, member);
    if (leads) {
      for_each([&](int j) { sums_[j] = total(j); });
      solve<true>(sums_);
      T along = T(0);
      for_each([&](int j) { along = multiply_add(conj(weak_[j]), sums_[j], along); });
      along = Warp::sum(along);
      for_each([&](int j) { sums_[j] = multiply_add(-along, weak_[j], sums_[j]); });
      solve<false>(sums_);
      for_each([&](int j) { z_[j] = z_[j] - sums_[j]; });
    }
    pass_over<false>(a, scales, member);
    return is_weak || std::sqrt(real(total(0))) < tolerance * size_of_z();
  }

  JAXSOLVE_INLINE T total(int j) const {
    T sum = sums_[j];
    for (int warp = 1; warp < simt::threads() / kWarpSize; ++warp)
      sum = sum + sums_[warp * padded(n_) + j];
    return sum;
  }

  // Leaves each warp's share of A^H A z in its sums, or else that of |A z|^2 in the first of them.
  template <bool kBack>
  JAXSOLVE_INLINE void pass_over(Stack<const T> a, const R* scales, int64_t member) const {
    simt::sync_block();
    T z[kSlots], sums[kSlots] = {};
    R factors[kSlots];
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int j = s * kWarpSize + warp_lane();
      z[s] = j < n_ ? z_[j] : T(0);
      factors[s] = j < n_ ? scales[member * n_ + j] : 0;
    }
    constexpr int kAtOnce = 16 / sizeof(T);
#pragma unroll 1
    for (int top = warp_in_block() * kAtOnce; top < a.rows;
         top += simt::threads() / kWarpSize * kAtOnce) {
      T entries[kAtOnce][kSlots];
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        const Column<const T> row = {a.row(member, top + r), 1, top + r < a.rows ? n_ : 0};
#pragma unroll
        for (int s = 0; s < kSlots; ++s)
          entries[r][s] = row.get(s * kWarpSize + warp_lane()) * factors[s];
      }
#pragma unroll
      for (const auto& row : entries) {
        T product = T(0);
#pragma unroll
        for (int s = 0; s < kSlots; ++s) product = multiply_add(row[s], z[s], product);
        product = Warp::sum(product);
#pragma unroll
        for (int s = 0; s < (kBack ? kSlots : 1); ++s) {
          sums[s] = multiply_add(conj(kBack ? row[s] : product), product, sums[s]);
        }
      }
    }
#pragma unroll
    for (int s = 0; s < kSlots; ++s) {
      const int j = s * kWarpSize + warp_lane();
      if (j < padded(n_)) sums_[warp_in_block() * padded(n_) + j] = sums[s];
    }
    simt::sync_block();
  }

  int n_;
  Tile<T> tile_;
  Divisor<T>* diagonal_;
  R* lengths_;
  T *z_, *weak_, *sums_;
};

template <typename T>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, 2)
    block_kernel(Stack<const T> a, const Real<T>* scales, Stack<const T> r, Real<T> tolerance,
                 Status* status) {
  const auto test = SharedLayout::place<RankTest<T>>(a.columns, simt::threads() / kWarpSize);
  test.load(r, simt::block());
  const Status verdict = test.judge(a, scales, simt::block(), tolerance);
  if (simt::thread() == 0) status[simt::block()] = verdict;
}

}  // namespace

template <typename T>
void judge_rank(simt::Stream stream, Stack<const T> a, const Real<T>* scales, Stack<const T> r,
                double tolerance, Status* status) {
  const int n = r.columns;
  if (n > std::min(r.rows, kSlots * kWarpSize)) {
    throw std::invalid_argument("the kernels of the rank test do not take this shape");
  }
  if (n <= kPanelWidth<T>) {
    const int lane_bits = bits_for(n), bytes = kWarpSize * ((1 << lane_bits) + 1) * sizeof(T);
    return simt::launch(team_kernel<T>,
                        {ceil_div(r.count << lane_bits, kWarpSize), kWarpSize, bytes}, stream, r,
                        Real<T>(tolerance), status, lane_bits);
  }
  const bool is_few = r.count <= simt::current_device().multiprocessors;
  const int warps = is_few ? kMaxWarps : std::clamp(a.rows / 64, 2, kMaxWarps);
  simt::launch(block_kernel<T>,
               {r.count, warps * kWarpSize, SharedLayout::bytes<RankTest<T>>(n, warps)}, stream, a,
               scales, r, Real<T>(tolerance), status);
}

#define INSTANTIATE(T)                                                                           \
  template void judge_rank(simt::Stream, Stack<const T>, const Real<T>*, Stack<const T>, double, \
                           Status*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
