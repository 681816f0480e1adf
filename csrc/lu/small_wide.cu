#include "lu/small.h"

namespace jaxsolve {

template <typename T>
void small_wide_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose,
                     Checks checks) {
  static_assert(CoarseLuSizes::kLargest<T> == limits::kSmallWideOrder);
  CoarseLuSizes::choose<RowLayout, T>(systems.n, [&](auto* layout) {
    launch_small_wide<SmallLu<std::remove_pointer_t<decltype(layout)>, true>>(stream, systems,
                                                                              transpose, checks);
  });
}

#define INSTANTIATE(T) \
  template void small_wide_gesv(simt::Stream, const SmallSystems<T>&, bool, Checks);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
