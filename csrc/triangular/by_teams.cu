// Substitution with triangles so small that a block for each would mostly idle.
#include "device/flat_grid.h"
#include "device/lane_group.h"
#include "triangular/triangular.h"

namespace jaxsolve {
namespace {

// A team takes a column, with a lane for each row.
template <typename T>
__global__ void team_substitution_kernel(Triangular<T> triangular, Stack<T> x, int lane_bits) {
  const LaneGroup team = {1 << lane_bits};
  const int n = x.rows, i = team.lane();
  const int64_t item = thread_in_grid() >> lane_bits, member = quotient(item, x.columns);
  const int column = item - member * x.columns;
  const bool exists = member < x.count && i < n, backward = triangular.runs_backward();
  const auto entry = [&](int k) { return triangular.at(member, i, k); };
  T value = exists ? x.row(member, i)[column] : T(0);
  const bool divides = exists && !triangular.unit_diagonal;
  const auto diagonal = Divisor<T>::of_any_size(divides ? entry(i) : T(1));
#pragma unroll 4
  for (int step = 0; step < n; ++step) {
    const int k = backward ? n - 1 - step : step;
    const bool waits = exists && (backward ? i < k : i > k);
    const T multiplier = waits ? entry(k) : T(0);
    if (i == k && divides) value = diagonal.divide(value);
    const T known = team.broadcast(value, k);
    if (waits) value = multiply_add(-multiplier, known, value);
  }
  if (exists) x.row(member, i)[column] = value;
}

}  // namespace

template <typename T>
void substitute_by_teams(simt::Stream stream, Triangular<T> triangular, Stack<T> x) {
  const int lane_bits = bits_for(x.rows);
  launch_threads(team_substitution_kernel<T>, x.count * x.columns << lane_bits, stream, triangular,
                 x, lane_bits);
}

#define INSTANTIATE(T) template void substitute_by_teams(simt::Stream, Triangular<T>, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
