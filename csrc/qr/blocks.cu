// Several panels' reflectors as one block, H = I - V S^-1 V^H. S is the upper triangle of V^H V,
// with 1 / tau on its diagonal.
#include "device/flat_grid.h"
#include "device/row_grid.h"
#include "device/scaling.h"
#include "qr/qr.h"

namespace jaxsolve {
namespace {

template <typename T>
__global__ void reflectors_kernel(Stack<T> v, QrFactors<T> block) {
  const OwnRow own(v);
  if (!own.exists) return;
  const int i = own.index;
  const auto entry = [&](int j) {
    const T stored = j < i ? block.packed.row(own.member, i)[j] : T(j == i ? 1 : 0);
    return size_bits(block.tau(own.member, j)) == 0 ? T(0) : stored;
  };
  own.stream(entry, [&](int j, T x) { v.row(own.member, i)[j] = x; });
}

template <typename T>
__global__ void diagonal_kernel(QrFactors<T> block, Stack<T> overlaps) {
  const int64_t item = thread_in_grid(), member = quotient(item, overlaps.rows);
  if (member >= overlaps.count) return;
  const int k = item - member * overlaps.rows;
  const T tau = block.tau(member, k);
  overlaps.row(member, k)[k] = size_bits(tau) == 0 ? T(1) : Divisor<T>(tau).divide(T(1));
}

}  // namespace

template <typename T>
void unpack_reflectors(simt::Stream stream, QrFactors<T> block, Stack<T> v) {
  launch_over_rows(reflectors_kernel<T>, stream, v, block);
}

template <typename T>
void write_inverse_taus(simt::Stream stream, QrFactors<T> block, Stack<T> overlaps) {
  launch_threads(diagonal_kernel<T>, overlaps.count * overlaps.rows, stream, block, overlaps);
}

#define INSTANTIATE(T)                                                   \
  template void unpack_reflectors(simt::Stream, QrFactors<T>, Stack<T>); \
  template void write_inverse_taus(simt::Stream, QrFactors<T>, Stack<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
