#include "cholesky/cholesky.h"

namespace jaxsolve {

template <typename T>
void posv_in_one_launch(simt::Stream stream, Stack<const T> a, Triangle triangle, Checks checks,
                        Sides<T> sides) {
  suits_registers<T>(a.rows, sides.x.columns, sides.problems)
      ? posv_in_registers(stream, a, triangle, checks, sides)
      : posv_on_chip(stream, a, triangle, checks, sides);
}

template <typename T>
void factor_cholesky(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     Triangle triangle, SquareFactors<T> factors) {
  if (a.rows <= kMaxTeamOrder) return factor_by_teams(stream, a, triangle, factors);
  if (factors_in_registers<T>(a.rows, a.count))
    return factor_in_registers(stream, a, {triangle}, factors);
  if (fits_on_chip<T>(a.rows, a.count)) return factor_on_chip(stream, a, triangle, factors);
  factor_by_tiles(stream, workspace, a, {triangle}, factors);
}

#define INSTANTIATE(T)                                                                        \
  template void posv_in_one_launch(simt::Stream, Stack<const T>, Triangle, Checks, Sides<T>); \
  template void factor_cholesky(simt::Stream, const Workspace&, Stack<const T>, Triangle,     \
                                SquareFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
