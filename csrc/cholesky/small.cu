#include "cholesky/small.h"

namespace jaxsolve {

namespace {

// clang-format off
using Sizes = SizeClasses<
    SizeClass< 2,  1,  1,  1>,
    SizeClass< 4,  1,  2,  2>,
    SizeClass< 6,  2,  2,  2>,
    SizeClass< 8,  2,  4,  4>,
    SizeClass<12,  4,  4,  4>,
    SizeClass<16,  8,  4,  8>,
    SizeClass<24,  8,  8,  0>,
    SizeClass<32, 16, 16, 32>,
    SizeClass<40,  8,  0,  0>,
    SizeClass<48, 16,  0,  0>,
    SizeClass<64, 32,  0,  0>>;
// clang-format on

}  // namespace

template <typename T>
void small_posv(simt::Stream stream, const SmallSystems<T>& systems, Triangle triangle,
                Checks checks) {
  static_assert(Sizes::kLargest<T> == limit_for<T>(limits::kSmallPosvOrder));
  if (suits_registers<T>(systems.n, systems.columns, systems.problems)) {
    const Stack<T> x = {systems.x, systems.batch, systems.n, int(systems.columns)};
    return posv_in_registers<T>(stream, systems.matrices(), triangle, checks,
                                {{systems.b, x.count, x.rows, x.columns}, x, systems.status, 1});
  }
  if (systems.is_wide()) return small_wide_posv(stream, systems, triangle, checks);
  Sizes::choose<RowLayout, T>(systems.n, [&](auto* layout) {
    launch_small_solve<SmallCholesky<std::remove_pointer_t<decltype(layout)>>>(stream, systems,
                                                                               triangle, checks);
  });
}

#define INSTANTIATE(T) \
  template void small_posv(simt::Stream, const SmallSystems<T>&, Triangle, Checks);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
