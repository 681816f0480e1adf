#include "systems/systems.h"

namespace jaxsolve {

template <typename T>
void solve_factored(simt::Stream stream, SquareFactors<T> factors, Form form, Sides<T> sides) {
  const int n = sides.x.rows;
  if (n <= 24 && int64_t{n} * n * sides.x.columns <= 1024)
    return solve_by_teams(stream, factors, form, sides);
  if (fits_on_chip<T>(n, sides.x.count)) return solve_on_chip(stream, factors, form, sides);
  solve_streamed(stream, factors, form, sides);
}

template <typename T>
void solve_blocked(simt::Stream stream, const Workspace& workspace, SquareFactors<T> factors,
                   Form form, Sides<T> sides) {
  const auto job = SideWork<T>::in(workspace, factors, form, sides);
  const bool is_plain = form == Form::kLu;
  start_sides(stream, job);
  for (const bool upper : {!is_plain, is_plain}) {
    const Reading reading = is_plain ? Reading::kPlain : Reading::kTransposed;
    substitute<T>(stream, workspace, {factors.triangles, upper, reading, !upper}, job.work);
  }
  finish_sides(stream, job);
}

#define INSTANTIATE(T)                                                          \
  template void solve_factored(simt::Stream, SquareFactors<T>, Form, Sides<T>); \
  template void solve_blocked(simt::Stream, const Workspace&, SquareFactors<T>, Form, Sides<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
