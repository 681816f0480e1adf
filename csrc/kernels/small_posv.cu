#include "kernels/size_classes.h"
#include "kernels/small_cholesky.h"
#include "kernels/small_solve.h"

namespace jaxsolve {

template <typename T>
void small_posv(simt::Stream stream, const SmallSystems<T>& systems, Triangle triangle) {
  with_size_class<RowLayout, T, SizeClass<2, 1, 1, 1>, SizeClass<4, 2, 2, 2>, SizeClass<6, 2, 2, 2>,
                  SizeClass<8, 4, 4, 4>, SizeClass<12, 4, 4, 4>, SizeClass<16, 4, 8, 8>,
                  SizeClass<24, 8, 8, 0>, SizeClass<32, 16, 16, 32>>(systems.n, [&](auto* layout) {
    using Layout = std::remove_pointer_t<decltype(layout)>;
    launch_small_solve<SmallCholesky<Layout>>(stream, systems, triangle);
  });
}

#define INSTANTIATE(T) template void small_posv(simt::Stream, const SmallSystems<T>&, Triangle);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
