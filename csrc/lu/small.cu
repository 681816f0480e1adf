#include "lu/small.h"

namespace jaxsolve {

namespace {

// clang-format off
using Sizes = SizeClasses<
    SizeClass< 2,  1,  1,  1>,
    SizeClass< 4,  1,  2,  2>,
    SizeClass< 6,  2,  2,  2>,
    SizeClass< 8,  2,  2,  4>,
    SizeClass<12,  4,  4,  4>,
    SizeClass<16,  4,  8, 16>,
    SizeClass<24,  8,  8,  0>,
    SizeClass<32, 16, 16, 32>,
    SizeClass<48, 16,  0,  0>>;
// clang-format on

}  // namespace

template <typename T>
void small_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose,
                Checks checks) {
  static_assert(Sizes::kLargest<T> == limit_for<T>(limits::kSmallGesvOrder));
  if (systems.is_wide()) return small_wide_gesv(stream, systems, transpose, checks);
  Sizes::choose<RowLayout, T>(systems.n, [&](auto* layout) {
    launch_small_solve<SmallLu<std::remove_pointer_t<decltype(layout)>>>(stream, systems, transpose,
                                                                         checks);
  });
}

#define INSTANTIATE(T) template void small_gesv(simt::Stream, const SmallSystems<T>&, bool, Checks);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
