#include "solvers/dense.h"

namespace jaxsolve {
namespace {

template <typename T>
void geqrf_each(Context& context, Matrices<T> a, T* tau) {
  constexpr cudaDataType kType = Vendor<T>::kType;
  const int64_t m = a.rows, n = a.columns;
  SolverWorkspace work;
  check(cusolverDnXgeqrf_bufferSize(context.solver(), context.solver_params(), m, n, kType, a.data,
                                    m, kType, tau, kType, &work.device_bytes, &work.host_bytes),
        "geqrf's workspace query");
  work.allocate(context);
  int* bad_argument = context.scratch<int>(1);  // the returned status says the same
  for (int64_t i = 0; i < a.batch; ++i) {
    check(cusolverDnXgeqrf(context.solver(), context.solver_params(), m, n, kType, a[i], m, kType,
                           tau + i * n, kType, work.device, work.device_bytes, work.host,
                           work.host_bytes, bad_argument),
          "geqrf");
  }
}

template <typename T>
void geqrf_batched(Context& context, Matrices<T> a, T* tau) {
  const int m = a.rows, n = a.columns;
  const MemberPointers<T> matrices(context, a), scales(context, {tau, a.batch, n, 1});
  for_each_chunk(a.batch, members_per_call(a), [&](int64_t first, int count) {
    int bad_argument = 0;  // the returned status says the same
    check(Vendor<T>::geqrf_batched(context.blas(), m, n, matrices.point_at(first, count), m,
                                   scales.point_at(first, count), &bad_argument, count),
          "geqrfBatched");
  });
}

template <typename T>
void ormqr_each(Context& context, Matrices<T> qr, T* tau, Matrices<T> b, bool adjoint) {
  checked_int(qr.stride(), "the number of entries in one matrix of gels");
  const int m = qr.rows, n = qr.columns;
  const cublasOperation_t operation = adjoint ? Vendor<T>::kAdjoint : CUBLAS_OP_N;
  int work_size;
  check(Vendor<T>::ormqr_buffer_size(context.solver(), CUBLAS_SIDE_LEFT, operation, m,
                                     columns_per_call(b), n, native(qr.data), m, native(tau),
                                     native(b.data), m, &work_size),
        "ormqr's workspace query");
  T* work = context.scratch<T>(checked_int(work_size, "ormqr's workspace"));
  int* bad_argument = context.scratch<int>(1);  // the returned status says the same
  for_each_single_solve(b, [&](int64_t member, T* sides, int columns) {
    check(Vendor<T>::ormqr(context.solver(), CUBLAS_SIDE_LEFT, operation, m, columns, n,
                           native(qr[member]), m, native(tau + member * n), native(sides), m,
                           native(work), work_size, bad_argument),
          "ormqr");
  });
}

}  // namespace

template <typename T>
void geqrf(Context& context, Matrices<T> a, T* tau) {
  // The batched routine takes time in proportion to m n^2 until the batch fills the GPU, and a
  // single call a fixed time plus some for each column.
  const double n = a.columns;
  if (a.batch == 1 || a.rows * n * n > a.batch * (7500 + 1000 * n)) {
    geqrf_each(context, a, tau);
  } else {
    geqrf_batched(context, a, tau);
  }
}

template <typename T>
void ormqr(Context& context, Matrices<T> qr, T* tau, Matrices<T> b, bool adjoint) {
  const bool needs_matrix_products = double(qr.stride()) * b.columns > 1e8;
  if (qr.stride() > 8192 * qr.batch || needs_matrix_products) {
    ormqr_each(context, qr, tau, b, adjoint);
  } else {
    apply_reflectors(context.stream(), qr.data, tau, b.data, qr.batch, qr.rows, qr.columns,
                     b.columns, adjoint);
  }
}

#define INSTANTIATE(T)                            \
  template void geqrf(Context&, Matrices<T>, T*); \
  template void ormqr(Context&, Matrices<T>, T*, Matrices<T>, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
