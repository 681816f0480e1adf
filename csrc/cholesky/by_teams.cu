#include "cholesky/cholesky.h"
#include "common/symmetry.h"
#include "systems/team_matrix.h"

namespace jaxsolve {
namespace {

template <typename T>
__global__ void cholesky_kernel(Stack<const T> a, Triangle triangle, SquareFactors<T> factors,
                                int lane_bits) {
  const TeamMatrix<T> matrix(a, lane_bits);
  const Tile<T> tile = matrix.tile;
  const int n = matrix.n, j = matrix.lane, rows = j < n ? j + 1 : 0;
  Status status = triangle == Triangle::kBoth ? judge_symmetry<T>(matrix.lines(), matrix) : kOk;
  simt::sync_warp();
  FinitenessProbe<T> probe;
  for (int i = 0; i < rows; ++i) {
    if (triangle == Triangle::kBoth) tile.at(i, j) = mean(tile.at(i, j), conj(tile.at(j, i)));
    if (triangle == Triangle::kLower) tile.at(i, j) = conj(tile.at(j, i));
    probe.see(tile.at(i, j));
    if (i < j) tile.at(j, i) = T(0);
  }
  if (matrix.team.ballot(probe.tripped())) status = kNotFinite;
  for (int k = 0; k < n; ++k) {
    T entry = k < rows ? tile.at(k, j) : T(0);
    const Real<T> pivot = matrix.team.broadcast(real(entry), k);
    if (status == kOk && !(pivot >= Limits<T>::min()))
      status = at_pivot(kNotPositiveDefinite, k + 1);
    entry = (j == k ? T(pivot) : entry) * reciprocal_sqrt(pivot);
    if (k < rows) tile.at(k, j) = entry;
    simt::sync_warp();
    for (int i = k + 1; i < rows; ++i) {
      tile.at(i, j) = multiply_add(-conj(tile.at(k, i)), entry, tile.at(i, j));
    }
  }
  matrix.store(factors.triangles, factors.status, status);
}

}  // namespace

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, Triangle triangle,
                     SquareFactors<T> factors) {
  launch_factorization(stream, cholesky_kernel<T>, a, triangle, factors);
}

#define INSTANTIATE(T) \
  template void factor_by_teams(simt::Stream, Stack<const T>, Triangle, SquareFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
