#include "kernels/size_classes.h"
#include "kernels/small_lu.h"
#include "kernels/small_solve.h"

namespace jaxsolve {

template <typename T>
void small_gesv(simt::Stream stream, const SmallSystems<T>& systems, bool transpose) {
  with_size_class<RowLayout, T, SizeClass<2, 1, 1, 1>, SizeClass<4, 2, 2, 2>, SizeClass<6, 2, 2, 2>,
                  SizeClass<8, 4, 4, 8>, SizeClass<12, 4, 4, 4>, SizeClass<16, 8, 8, 16>,
                  SizeClass<24, 8, 8, 0>, SizeClass<32, 16, 32, 32>>(systems.n, [&](auto* layout) {
    using Layout = std::remove_pointer_t<decltype(layout)>;
    launch_small_solve<SmallLu<Layout>>(stream, systems, transpose);
  });
}

#define INSTANTIATE(T) template void small_gesv(simt::Stream, const SmallSystems<T>&, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
