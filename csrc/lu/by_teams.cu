#include "lu/equilibration.h"
#include "lu/lu.h"
#include "systems/team_matrix.h"

namespace jaxsolve {
namespace {

template <typename T>
__global__ void lu_kernel(Stack<const T> a, SquareFactors<T> factors, Real<T>* lengths,
                          bool may_scale, int lane_bits) {
  using R = Real<T>;
  const TeamMatrix<T> matrix(a, lane_bits);
  const Tile<T> tile = matrix.tile;
  const LaneGroup team = matrix.team;
  const int n = matrix.n, lane = matrix.lane;
  R row_square, column_square;
  const auto measure = [&] {
    row_square = column_square = 0;
    for (int i = 0; i < n && lane < n; ++i) {
      row_square += norm_squared(tile.at(lane, i));
      column_square += norm_squared(tile.at(i, lane));
    }
  };
  measure();
  const R longest = team.reduce(row_square, Larger());
  const bool is_uneven = may_scale && matrix.exists &&
                         !(is_like_longest(row_square, longest) && is_in_range(column_square));
  int row_shift[1] = {}, column_shift[1] = {};
  if (simt::ballot(is_uneven) != 0) {
    equilibrate<T>(matrix.lines(), matrix, team.ballot(is_uneven), row_shift, column_shift);
    simt::sync_warp();
    measure();
  }
  Status status = team.ballot(!(column_square <= Limits<T>::max())) ? kNotFinite : kOk;
  int origin = lane;
  for (int k = 0; k < n; ++k) {
    simt::sync_warp();
    const bool competes = lane >= k && lane < n;
    const Bits<T> key = competes ? magnitude_bits(sum_of_parts(tile.at(lane, k))) : 0;
    const Bits<T> best = team.reduce(key, [](Bits<T> x, Bits<T> y) { return std::max(x, y); });
    const int row = simt::lowest_bit(team.ballot(competes && key == best));
    if (status == kOk && best < magnitude_bits(Limits<T>::min()))
      status = at_pivot(kSingular, k + 1);
    if (status == kOk && best > magnitude_bits(Limits<T>::max())) status = kNotFinite;
    origin = team.broadcast(origin, lane == k ? row : lane == row ? k : lane);
    simt::sync_warp();
    const T rising = tile.at(row, lane);
    tile.at(row, lane) = tile.at(k, lane);
    tile.at(k, lane) = rising;
    simt::sync_warp();
    if (lane <= k || lane >= n || best == 0) continue;
    const T multiplier = tile.at(lane, k) =
        Divisor<T>::of_any_size(tile.at(k, k)).divide(tile.at(lane, k));
    for (int j = k + 1; j < n; ++j) {
      tile.at(lane, j) = multiply_add(-multiplier, tile.at(k, j), tile.at(lane, j));
    }
  }
  matrix.store(factors.triangles, factors.status, status);
  if (!matrix.exists) return;
  factors.order[matrix.member * n + lane] = origin;
  factors.shifts[matrix.member * n + lane] = {int16_t(row_shift[0]), int16_t(column_shift[0])};
  lengths[matrix.member * n + lane] = std::sqrt(column_square);
}

}  // namespace

template <typename T>
void factor_by_teams(simt::Stream stream, Stack<const T> a, SquareFactors<T> factors,
                     Real<T>* lengths, bool may_scale) {
  launch_factorization(stream, lu_kernel<T>, a, factors, lengths, may_scale);
}

#define INSTANTIATE(T) \
  template void factor_by_teams(simt::Stream, Stack<const T>, SquareFactors<T>, Real<T>*, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
