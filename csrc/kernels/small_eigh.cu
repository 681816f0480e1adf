#include "kernels/size_classes.h"
#include "kernels/small_eigh_kernel.h"

namespace jaxsolve {

template <typename T>
void small_eigh(simt::Stream stream, const SmallEigenproblems<T>& problems, Triangle triangle) {
  with_size_class<ColumnLayout, T, SizeClass<4, 1, 2, 4>, SizeClass<8, 2, 4, 8>,
                  SizeClass<16, 4, 8, 16>, SizeClass<32, 8, 16, 32>>(problems.n, [&](auto* layout) {
    using Layout = std::remove_pointer_t<decltype(layout)>;
    launch_small_eigh<Layout>(stream, problems, triangle);
  });
}

#define INSTANTIATE(T) \
  template void small_eigh(simt::Stream, const SmallEigenproblems<T>&, Triangle);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
