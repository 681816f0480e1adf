// The rank test of jaxsolve/dense/qr/_rank.py, which explains its steps, in one launch.
#include "qr/strips.h"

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

// A block takes a member.
template <typename T>
class RankTest {
 public:
  using R = Real<T>;

  constexpr RankTest(SharedLayout& layout, int m, int n, int threads)
      : n_(n),
        strips_(layout, n, threads),
        lengths_(layout.take<R>(n)),
        z_(layout.take<T>(n)),
        weak_(layout.take<T>(n)),
        error_(layout.take<T>(n)),
        image_(layout.take<T>(m)) {}

  JAXSOLVE_INLINE Status judge(Corner<const T> a, const R* scales, Corner<const T> r,
                               R tolerance) const {
    strips_.sum_columns(
        r, Part::kUpper, [](int, int, T entry) { return T(norm_squared(entry)); },
        [&](int j, T sum) { lengths_[j] = std::sqrt(real(sum)); });
    const auto distance = [&](int j) {
      return lengths_[j] > 0 ? std::sqrt(norm_squared(*r.from(j, j).data)) / lengths_[j] : R(0);
    };
    const auto is_near = [&](int j) { return !(distance(j) > tolerance); };
    if (strips_.template total<R>(n_, Larger(), is_near) == 0 &&
        !(tolerance > 0 && has_weak_direction(a, scales, r, tolerance)))
      return kOk;
    R least = 1, first = n_;
    for (int j = warp_lane(); j < n_; j += kWarpSize) least = std::fmin(least, distance(j));
    const R suspect = std::fmax(-Warp::max(-least), std::sqrt(Limits<T>::epsilon()));
    for (int j = warp_lane(); j < n_; j += kWarpSize) {
      if (distance(j) <= suspect) first = std::fmin(first, R(j));
    }
    return at_pivot(kRankDeficient, int(-Warp::max(-first)) + 1);
  }

 private:
  using Warp = Team<kWarpSize>;

  template <typename Visit>
  JAXSOLVE_INLINE void for_each(Visit visit) const {
    for_each_in_block(n_, visit);
    simt::sync_block();
  }

  template <typename Entry>
  JAXSOLVE_INLINE R length_of(int count, Entry entry) const {
    return std::sqrt(
        strips_.template total<R>(count, Add(), [&](int i) { return norm_squared(entry(i)); }));
  }

  JAXSOLVE_INLINE R size_of_z() const {
    return length_of(n_, [&](int j) { return z_[j] * lengths_[j]; });
  }

  JAXSOLVE_INLINE bool has_weak_direction(Corner<const T> a, const R* scales, Corner<const T> r,
                                          R tolerance) const {
    for_each([&](int j) { weak_[j] = T(scattered_value<R>(j) * lengths_[j]); });
    strips_.solve_adjoint(r, weak_);
    const R inverse = 1 / length_of(n_, [&](int j) { return weak_[j]; });
    for_each([&](int j) { z_[j] = weak_[j] = weak_[j] * inverse; });
    strips_.solve(r, z_);
    const R size = size_of_z();
    if (!(tolerance * size < 1 && size > 0)) return true;
    // Far above the worst error that R's sums can have, `a` would only tell the same.
    if ((2 * tolerance + 16 * a.rows * Limits<T>::epsilon()) * size < 1) return false;

    for_each([&](int j) { z_[j] = z_[j] * (1 / size); });
    const auto find_image = [&] {
      Strips<T>::multiply(a, scales, z_, [&](int i, T product, R) { image_[i] = product; });
    };
    find_image();
    strips_.sum_columns(
        a, Part::kAll, [&](int i, int j, T entry) { return conj(entry * scales[j]) * image_[i]; },
        [&](int j, T sum) { error_[j] = sum; });
    strips_.solve_adjoint(r, error_);
    T along = T(0);
    for (int j = warp_lane(); j < n_; j += kWarpSize)
      along = multiply_add(conj(weak_[j]), error_[j], along);
    along = Warp::sum(along);
    simt::sync_block();
    for_each([&](int j) { error_[j] = multiply_add(-along, weak_[j], error_[j]); });
    strips_.solve(r, error_);
    for_each([&](int j) { z_[j] = z_[j] - error_[j]; });
    find_image();
    const R left = length_of(a.rows, [&](int i) { return image_[i]; });
    return left < tolerance * size_of_z();
  }

  int n_;
  Strips<T> strips_;
  R* lengths_;
  T *z_, *weak_, *error_, *image_;
};

template <typename T>
__global__ void __launch_bounds__(kMaxStripThreads, 1)
    block_kernel(Stack<const T> a, const Real<T>* scales, Stack<const T> r, Real<T> tolerance,
                 Status* status) {
  const int64_t member = simt::block();
  const auto test = SharedLayout::place<RankTest<T>>(a.rows, a.columns, simt::threads());
  const Status verdict = test.judge(corner_of(a, member), scales + member * a.columns,
                                    corner_of(r, member), tolerance);
  if (simt::thread() == 0) status[member] = verdict;
}

}  // namespace

template <typename T>
void judge_rank(simt::Stream stream, Stack<const T> a, const Real<T>* scales, Stack<const T> r,
                double tolerance, Status* status) {
  const int n = r.columns;
  if (n > std::min(r.rows, limits::kMaxStripColumns) ||
      (n > kPanelWidth<T> && a.rows > limits::kMaxStripRows)) {
    throw std::invalid_argument("the kernels of the rank test do not take this shape");
  }
  if (n <= kPanelWidth<T>) {
    const int lane_bits = bits_for(n), bytes = kWarpSize * ((1 << lane_bits) + 1) * sizeof(T);
    return simt::launch(team_kernel<T>,
                        {ceil_div(r.count << lane_bits, kWarpSize), kWarpSize, bytes}, stream, r,
                        Real<T>(tolerance), status, lane_bits);
  }
  const int threads = threads_for_strips<T>(n, n, r.count);
  simt::launch(block_kernel<T>,
               {r.count, threads, SharedLayout::bytes<RankTest<T>>(a.rows, n, threads)}, stream, a,
               scales, r, Real<T>(tolerance), status);
}

#define INSTANTIATE(T)                                                                           \
  template void judge_rank(simt::Stream, Stack<const T>, const Real<T>*, Stack<const T>, double, \
                           Status*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
