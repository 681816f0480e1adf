#include "cholesky/small.h"

namespace jaxsolve {

template <typename T>
void small_wide_posv(simt::Stream stream, const SmallSystems<T>& systems, Triangle triangle,
                     Checks checks) {
  using Sizes = CoarseCholeskySizes<SizeClass<32, 16, 16, 32>>;
  static_assert(Sizes::kLargest<T> == limits::kSmallWideOrder);
  Sizes::choose<RowLayout, T>(systems.n, [&](auto* layout) {
    launch_small_wide<SmallCholesky<std::remove_pointer_t<decltype(layout)>>>(stream, systems,
                                                                              triangle, checks);
  });
}

#define INSTANTIATE(T) \
  template void small_wide_posv(simt::Stream, const SmallSystems<T>&, Triangle, Checks);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
