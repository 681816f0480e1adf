// The SVD in one launch: scale, reduce, iterate, sort.
#include "eigh/small.h"

#include "device/limits.h"
#include "device/size_classes.h"
#include "svd/small_bidiagonalize.h"
#include "svd/small_qr_iteration.h"
#include "svd/svd.h"

namespace jaxsolve {
namespace {

template <typename Layout>
struct BothSides {
  typename Layout::Tile left, right;
};

// Infinity stands for anything that is not finite.
template <typename Layout>
JAXSOLVE_INLINE auto largest_entry(const Layout& matrix, int columns) {
  using T = typename Layout::Scalar;
  FinitenessProbe<T> probe;
  Real<T> largest = 0;
  for (int j = 0; j < columns; ++j) {
    const auto column = matrix.my_rows(j);
#pragma unroll
    for (int r = 0; r < Layout::kRows; ++r) {
      probe.see(column[r]);
      largest = std::fmax(largest, largest_part(column[r]));
    }
  }
  return Layout::Lanes::max(probe.tripped() ? Limits<T>::infinity() : largest);
}

// Moves the values' signs to U, and leaves them negated, so that an ascending sort is the right
// one.
template <typename Layout>
JAXSOLVE_INLINE void fix_signs(const Layout& u, const Layout& v, bool has_u) {
  using Lanes = typename Layout::Lanes;
  for (int j = 0; has_u && j < v.n; ++j) {
    if (v.settled(j).diagonal >= 0) continue;
    auto column = u.my_rows(j);
#pragma unroll
    for (int r = 0; r < Layout::kRows; ++r) column[r] = -column[r];
    u.my_rows(j) = column;
  }
  Lanes::sync();
  for (int j = Lanes::lane(); j < v.n; j += Layout::kLanes) {
    v.settled(j).diagonal = -std::fabs(v.settled(j).diagonal);
  }
  Lanes::sync();
}

template <typename Layout>
__global__ void __launch_bounds__(WarpTiles<BothSides<Layout>>::kThreads)
    small_svd_kernel(SvdProblems<typename Layout::Scalar> problems) {
  using T = typename Layout::Scalar;
  using R = Real<T>;
  using Lanes = typename Layout::Lanes;
  using Tiles = WarpTiles<BothSides<Layout>>;
  constexpr int N = Layout::kOrder;
  const int m = problems.a.rows, n = problems.a.columns;
  const int64_t first = Tiles::warp_in_grid() * Lanes::kPerWarp, member = first + Lanes::index();
  if (first >= problems.a.count) return;
  const int members = std::min<int64_t>(problems.a.count - first, +Lanes::kPerWarp);
  auto &left = Tiles::mine().left, &right = Tiles::mine().right;

  const T* input = problems.a.row(first, 0);
  for_each_entry<N, N, Lanes::kPerWarp>([&](int team, int j) {
    const T* column = input + unsigned(team * m * n + j);
    const int rows = team < members && j < n ? m : 0;
    return [=, &left](int i) {
      simt::copy_async(&left.at(team, i, j), column + unsigned(i * n), i < rows);
    };
  });
  simt::await_copies();
  simt::sync_warp();

  const Layout u(left, m), v(right, n);
  const bool has_v = problems.vh.data != nullptr, has_u = problems.u.data != nullptr;
  const R largest = largest_entry(u, n);
  const int exponent = scale_into_range(u, n, largest);
  bidiagonalize(u, v);
  if (has_v) form_q(v);
  if (has_u) form_u(u, n, problems.u.columns);
  simt::sync_warp();
  const R scaled = PowerOfTwo<R>(exponent).times(largest);
  const bool converged = has_u   ? diagonalize_bidiagonal<2>(u, v, scaled)
                         : has_v ? diagonalize_bidiagonal<1>(u, v, scaled)
                                 : diagonalize_bidiagonal<0>(u, v, scaled);
  fix_signs(u, v, has_u);

  const bool exists = Lanes::index() < members;
  PowerOfTwo<R> restore(-exponent);
  restore.first = -restore.first;
  Status status = !(largest <= Limits<R>::max()) ? kNotFinite : converged ? kOk : kNotConverged;
  status =
      sort_eigenvalues(right, v, restore, status, exists ? problems.values + member * n : nullptr);
  if (Lanes::lane() == 0) {
    right.failed[Lanes::index()] = status != kOk;
    if (exists) problems.status[member] = status;
  }
  simt::sync_warp();

  const auto store = [&](Stack<T> target, auto entry) {
    if (target.data == nullptr) return;
    T* output = target.row(first, 0);
    for_each_entry<N, N, Lanes::kPerWarp>([&](int team, int j) {
      T* column = output + unsigned(team * target.rows * target.columns + j);
      const int rows = team < members && j < target.columns ? target.rows : 0;
      const bool failed = right.failed[team];
      return [=](int i) {
        if (i < rows)
          column[unsigned(i * target.columns)] = failed ? not_a_number<T>() : entry(team, i, j);
      };
    });
  };
  const auto sorted = [&](int team, int j) { return j < n ? right.sorted_columns[j][team] : j; };
  store(problems.vh,
        [&](int team, int i, int j) { return conj(right.at(team, j, sorted(team, i))); });
  store(problems.u, [&](int team, int i, int j) { return left.at(team, i, sorted(team, j)); });
}

// clang-format off
using Sizes = SizeClasses<
    SizeClass< 4,  1,  2,  4>,
    SizeClass< 8,  2,  4,  8>,
    SizeClass<16,  4,  8, 16>,
    SizeClass<32, 16, 32, 32>>;

// A batch that leaves the GPU mostly idle finishes sooner with a lane for every row.
using SizesForFew = SizeClasses<
    SizeClass< 4,  1,  2,  4>,
    SizeClass< 8,  2,  4,  8>,
    SizeClass<16, 16, 16, 16>,
    SizeClass<32, 32, 32, 32>>;
// clang-format on

}  // namespace

template <typename T>
void small_svd(simt::Stream stream, const SvdProblems<T>& problems) {
  static_assert(Sizes::kLargest<T> == limits::kSmallSvdSide);
  constexpr int64_t kFew = 512;
  const auto launch = [&](auto* layout) {
    using Layout = std::remove_pointer_t<decltype(layout)>;
    using Tiles = WarpTiles<BothSides<Layout>>;
    simt::launch(small_svd_kernel<Layout>,
                 ceil_div(problems.a.count, Layout::Lanes::kPerWarp * Tiles::kWarps),
                 Tiles::kThreads, stream, problems);
  };
  if (problems.a.count <= kFew)
    return SizesForFew::choose<ColumnLayout, T>(problems.a.rows, launch);
  Sizes::choose<ColumnLayout, T>(problems.a.rows, launch);
}

#define INSTANTIATE(T) template void small_svd(simt::Stream, const SvdProblems<T>&);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
