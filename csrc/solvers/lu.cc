#include "solvers/dense.h"

namespace jaxsolve {
namespace {

template <typename T>
void getrf_each(Context& context, Matrices<T> a, int* pivots, int* info) {
  constexpr cudaDataType kType = Vendor<T>::kType;
  const int n = a.rows;
  SolverWorkspace work;
  check(cusolverDnXgetrf_bufferSize(context.solver(), context.solver_params(), n, n, kType, a.data,
                                    n, kType, &work.device_bytes, &work.host_bytes),
        "getrf's workspace query");
  work.allocate(context);
  int64_t* wide_pivots = context.scratch<int64_t>(a.batch * n);
  for (int64_t i = 0; i < a.batch; ++i) {
    check(cusolverDnXgetrf(context.solver(), context.solver_params(), n, n, kType, a[i], n,
                           wide_pivots + i * n, kType, work.device, work.device_bytes, work.host,
                           work.host_bytes, info + i),
          "getrf");
  }
  convert_indices(context.stream(), wide_pivots, pivots, a.batch * n);
}

template <typename T>
void getrf_batched(Context& context, Matrices<T> a, int* pivots, int* info) {
  const int n = a.rows;
  const MemberPointers<T> pointers(context, a);
  for_each_chunk(a.batch, members_per_call(a), [&](int64_t first, int count) {
    check(Vendor<T>::getrf_batched(context.blas(), n, pointers.point_at(first, count), n,
                                   pivots + first * n, info + first, count),
          "getrfBatched");
  });
}

template <typename T>
void getrs_each(Context& context, Matrices<T> lu, const int* pivots, Matrices<T> b,
                cublasOperation_t operation) {
  constexpr cudaDataType kType = Vendor<T>::kType;
  const int n = lu.rows;
  int64_t* wide_pivots = context.scratch<int64_t>(lu.batch * n);
  convert_indices(context.stream(), pivots, wide_pivots, lu.batch * n);
  int* bad_argument = context.scratch<int>(1);  // the returned status says the same
  for_each_single_solve(b, [&](int64_t member, T* sides, int columns) {
    check(cusolverDnXgetrs(context.solver(), context.solver_params(), operation, n, columns, kType,
                           lu[member], n, wide_pivots + member * n, kType, sides, n, bad_argument),
          "getrs");
  });
}

template <typename T>
void getrs_batched(Context& context, Matrices<T> lu, const int* pivots, Matrices<T> b,
                   cublasOperation_t operation) {
  const int n = lu.rows;
  for_each_batched_solve(
      context, lu, b, [&](auto factors, auto sides, int64_t first, int count, int columns) {
        int bad_argument = 0;  // the returned status says the same
        check(Vendor<T>::getrs_batched(context.blas(), operation, n, columns, factors, n,
                                       pivots + first * n, sides, n, &bad_argument, count),
              "getrsBatched");
      });
}

}  // namespace

template <typename T>
void getrf(Context& context, Matrices<T> a, int* pivots) {
  int* zero_pivots = context.scratch<int>(a.batch);  // the diagonal of U says the same
  if (a.batch == 1 || a.stride() >= 32768 * a.batch) {
    getrf_each(context, a, pivots, zero_pivots);
  } else {
    getrf_batched(context, a, pivots, zero_pivots);
  }
}

template <typename T>
void getrs(Context& context, Matrices<T> lu, const int* pivots, Matrices<T> b, bool transpose) {
  const cublasOperation_t operation = transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
  if (lu.batch == 1 || lu.rows >= 384 * lu.batch) {
    getrs_each(context, lu, pivots, b, operation);
  } else {
    getrs_batched(context, lu, pivots, b, operation);
  }
}

#define INSTANTIATE(T)                              \
  template void getrf(Context&, Matrices<T>, int*); \
  template void getrs(Context&, Matrices<T>, const int*, Matrices<T>, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
