#include "systems/systems.h"

namespace jaxsolve {

template <typename T>
void solve_factored(simt::Stream stream, LuFactors<T> factors, Form form, Sides<T> sides) {
  const int n = sides.x.rows;
  if (n <= 24 && int64_t{n} * n * sides.x.columns <= 1024)
    return solve_by_teams(stream, factors, form, sides);
  if (fits_on_chip<T>(n, sides.x.count)) return solve_on_chip(stream, factors, form, sides);
  solve_streamed(stream, factors, form, sides);
}

#define INSTANTIATE(T) template void solve_factored(simt::Stream, LuFactors<T>, Form, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
