#include "kernels/vendor_support.h"

#include "kernels/flat_grid.h"

namespace jaxsolve {
namespace {

__global__ void fill_pointers_kernel(void** pointers, char* base, int64_t stride, int64_t count) {
  const int64_t i = thread_in_grid();
  if (i < count) pointers[i] = base + i * stride;
}

template <typename From, typename To>
__global__ void convert_indices_kernel(const From* from, To* to, int64_t count) {
  const int64_t i = thread_in_grid();
  if (i < count) to[i] = static_cast<To>(from[i]);
}

template <typename T>
__global__ void mark_failures_kernel(T* members, int64_t stride, const int* info, int64_t batch) {
  const int64_t i = thread_in_grid();
  if (i < batch && info[i] != 0) members[i * stride] = not_a_number<T>();
}

// A warp takes a column of b. Each row stays with one lane, so the lanes share no memory.
template <typename T>
__global__ void apply_reflectors_kernel(const T* __restrict__ qr, const T* __restrict__ tau,
                                        T* __restrict__ b, int64_t batch, int m, int n,
                                        int64_t columns, bool adjoint) {
  const int64_t column = thread_in_grid() / kWarpSize, member = column / columns;
  if (member >= batch) return;
  T* y = b + column * m;
  for (int step = 0; step < n; ++step) {
    const int k = adjoint ? step : n - 1 - step;
    const T* v = qr + (member * n + k) * m;
    const int first = k + (warp_lane() + kWarpSize - k % kWarpSize) % kWarpSize;
    T overlap = T(0);
#pragma unroll 4
    for (int64_t i = first; i < m; i += kWarpSize) {
      overlap = multiply_add(i == k ? T(1) : conj(v[i]), y[i], overlap);
    }
    const T scale = tau[member * n + k];
    const T weight = -((adjoint ? conj(scale) : scale) * Team<kWarpSize>::sum(overlap));
#pragma unroll 4
    for (int64_t i = first; i < m; i += kWarpSize) {
      y[i] = multiply_add(i == k ? T(1) : v[i], weight, y[i]);
    }
  }
}

}  // namespace

void fill_pointers(simt::Stream stream, void** pointers, void* base, int64_t stride_bytes,
                   int64_t count) {
  launch_threads(fill_pointers_kernel, count, stream, pointers, static_cast<char*>(base),
                 stride_bytes, count);
}

template <typename From, typename To>
void convert_indices(simt::Stream stream, const From* from, To* to, int64_t count) {
  launch_threads(convert_indices_kernel<From, To>, count, stream, from, to, count);
}

template <typename T>
void mark_failures(simt::Stream stream, T* members, int64_t stride, const int* info,
                   int64_t batch) {
  launch_threads(mark_failures_kernel<T>, batch, stream, members, stride, info, batch);
}

template <typename T>
void apply_reflectors(simt::Stream stream, const T* qr, const T* tau, T* b, int64_t batch, int m,
                      int n, int64_t columns, bool adjoint) {
  launch_threads(apply_reflectors_kernel<T>, batch * columns * kWarpSize, stream, qr, tau, b, batch,
                 m, n, columns, adjoint);
}

template void convert_indices(simt::Stream, const int64_t*, int*, int64_t);
template void convert_indices(simt::Stream, const int*, int64_t*, int64_t);

#define INSTANTIATE(T)                                                                             \
  template void mark_failures(simt::Stream, T*, int64_t, const int*, int64_t);                     \
  template void apply_reflectors(simt::Stream, const T*, const T*, T*, int64_t, int, int, int64_t, \
                                 bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
