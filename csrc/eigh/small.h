// The Hermitian eigenproblem in one launch: symmetrise, scale, reduce, iterate, sort.
#pragma once

#include "common/symmetry.h"
#include "eigh/eigh.h"
#include "eigh/small_qr_iteration.h"
#include "eigh/small_tridiagonalize.h"

namespace jaxsolve {

// Turns the staged transpose of the input `a` into the Hermitian matrix that it defines, and finds
// the size of its largest entry. `a` is null for a team past the end of the batch.
template <typename Layout, typename T>
JAXSOLVE_INLINE Status symmetrize(const Layout& matrix, Triangle triangle, const T* a,
                                  Real<T>& largest) {
  using R = Real<T>;
  const int n = matrix.n;
  const T a01 = matrix.at(n > 1, 0), a10 = matrix.at(0, n > 1);
  Layout::Lanes::sync();
  FinitenessProbe<T> probe;
  R differences = 0;
  largest = 0;
  for (int j = 0; j < n; ++j) {
    for (int i = j + Layout::Lanes::lane(); i < n; i += Layout::kLanes) {
      const T lower = matrix.at(j, i), upper = conj(matrix.at(i, j));
      T entry = triangle == Triangle::kUpper ? upper : lower;
      if (triangle == Triangle::kBoth) entry = mean(lower, upper);
      differences += norm_squared(lower - upper);
      probe.see(entry);
      if (i == j) entry = T(real(entry));
      largest = std::fmax(largest, largest_part(entry));
      matrix.at(j, i) = conj(entry);
      matrix.at(i, j) = entry;
    }
  }
  largest = Layout::Lanes::max(probe.tripped() ? Limits<T>::infinity() : largest);
  const Status status = largest <= Limits<R>::max() ? kOk : kNotFinite;
  if (triangle != Triangle::kBoth) return status;
  if (simt::ballot(a != nullptr && !is_plainly_hermitian(differences, largest, a01, a10)) == 0) {
    return status;
  }
  const R weight = std::sqrt(unit_scale(largest));
  return judge_symmetry<T>(
      Lines<ceil_div(Layout::kOrder, Layout::kLanes)>{{Layout::kLanes}, n},
      [&](int i, int j) { return a == nullptr ? T(0) : a[i * n + j]; },
      [&](int) { return weight; });
}

// Multiplies the columns by 2^exponent and returns that, or clears them if they are not finite.
template <typename Layout, typename R>
JAXSOLVE_INLINE int scale_into_range(const Layout& matrix, int columns, R largest) {
  using T = typename Layout::Scalar;
  const bool finite = largest <= Limits<R>::max();
  const int exponent = finite && largest > 0 ? WorkingRange<R>::kExponent - std::ilogb(largest) : 0;
  const PowerOfTwo<R> scale(exponent);
  Layout::Lanes::sync();
  for (int j = 0; j < columns; ++j) {
    auto column = matrix.my_rows(j);
#pragma unroll
    for (int r = 0; r < Layout::kRows; ++r) column[r] = finite ? scale.times(column[r]) : T(0);
    matrix.my_rows(j) = column;
  }
  Layout::Lanes::sync();
  return exponent;
}

// Writes the eigenvalues in ascending order, and records that order for the eigenvectors.
template <typename Layout, typename R>
JAXSOLVE_INLINE Status sort_eigenvalues(typename Layout::Tile& tile, const Layout& matrix,
                                        PowerOfTwo<R> unscale, Status status, R* output) {
  using Lanes = typename Layout::Lanes;
  constexpr int kRows = Layout::kRows;
  R values[kRows];
  int ranks[kRows] = {};
  FinitenessProbe<R> probe;
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    values[r] = Layout::row(r) < matrix.n ? matrix.settled(Layout::row(r)).diagonal : 0;
    probe.see(unscale.times(values[r]));
  }
  if (Lanes::any(probe.tripped()) && status == kOk) status = kNotFinite;
  for (int j = 0; j < matrix.n; ++j) {
    const R other = matrix.settled(j).diagonal;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      ranks[r] += other < values[r] || (other == values[r] && j < Layout::row(r));
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const int j = Layout::row(r);
    if (j >= matrix.n || output == nullptr) continue;
    const int rank = status == kOk ? ranks[r] : j;
    output[rank] = status == kOk ? unscale.times(values[r]) : not_a_number<R>();
    tile.sorted_columns[rank][Lanes::index()] = j;
  }
  return status;
}

template <typename Layout>
__global__ void __launch_bounds__(WarpTiles<typename Layout::Tile>::kThreads)
    small_eigh_kernel(Eigenproblems<typename Layout::Scalar> problems, Triangle triangle) {
  using T = typename Layout::Scalar;
  using R = Real<T>;
  using Lanes = typename Layout::Lanes;
  using Tiles = WarpTiles<typename Layout::Tile>;
  const int n = problems.n;
  const int64_t first_member = Tiles::warp_in_grid() * Lanes::kPerWarp;
  if (first_member >= problems.batch) return;
  const int members = std::min<int64_t>(problems.batch - first_member, +Lanes::kPerWarp);
  typename Layout::Tile& tile = Tiles::mine();

  constexpr int N = Layout::kOrder;
  const T* input = problems.a + first_member * (n * n);
  for_each_entry<N, Layout::kStoredRows, Lanes::kPerWarp>([&](int team, int j) {
    const T* column = input + unsigned(team * n * n + j);
    const int rows = team < members && j < n ? n : 0;
    return [=, &tile](int i) {
      simt::copy_async(&tile.at(team, j, i), column + unsigned(i * n), i < rows);
    };
  });
  simt::await_copies();
  simt::sync_warp();

  const Layout matrix(tile, n);
  const bool exists = Lanes::index() < members;
  R largest;
  Status status =
      symmetrize(matrix, triangle, exists ? input + Lanes::index() * n * n : nullptr, largest);
  const int exponent = scale_into_range(matrix, n, largest);
  const PowerOfTwo<R> scale(exponent);

  tridiagonalize(matrix);
  if (problems.vectors != nullptr) form_q(matrix);
  simt::sync_warp();
  const bool converged = problems.vectors != nullptr
                             ? diagonalize<true>(matrix, scale.times(largest))
                             : diagonalize<false>(matrix, scale.times(largest));

  const int64_t member = first_member + Lanes::index();
  if (status == kOk && !converged) status = kNotConverged;
  status = sort_eigenvalues(tile, matrix, PowerOfTwo<R>(-exponent), status,
                            exists ? problems.values + member * n : nullptr);
  if (Lanes::lane() == 0) {
    tile.failed[Lanes::index()] = status != kOk;
    if (exists && problems.status != nullptr) problems.status[member] = status;
  }
  if (problems.vectors == nullptr) return;
  simt::sync_warp();

  T* output = problems.vectors + first_member * (n * n);
  for_each_entry<N, N, Lanes::kPerWarp>([&](int team, int j) {
    T* column = output + unsigned(team * n * n + j);
    const int rows = team < members && j < n ? n : 0;
    const int source = rows > 0 ? tile.sorted_columns[j][team] : 0;
    const bool failed = tile.failed[team];
    return [=, &tile](int i) {
      const T entry = failed ? not_a_number<T>() : tile.at(team, i, source);
      if (i < rows) column[unsigned(i * n)] = entry;
    };
  });
}

template <typename Layout, typename T>
void launch_small_eigh(simt::Stream stream, const Eigenproblems<T>& problems, Triangle triangle) {
  using Tiles = WarpTiles<typename Layout::Tile>;
  const int64_t blocks = ceil_div(problems.batch, Layout::Lanes::kPerWarp * Tiles::kWarps);
  simt::launch(small_eigh_kernel<Layout>, blocks, Tiles::kThreads, stream, problems, triangle);
}

}  // namespace jaxsolve
