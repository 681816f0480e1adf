#include "solvers/dense.h"

namespace jaxsolve {

template <typename T>
void trsm(Context& context, Matrices<T> triangle, cublasFillMode_t fill, Matrices<T> b,
          bool adjoint) {
  const int n = triangle.rows;
  const cublasOperation_t operation = adjoint ? Vendor<T>::kAdjoint : CUBLAS_OP_N;
  T one = 1;
  if (b.batch > 1 && n < (b.columns == 1 ? 192 : 1024) * b.batch) {
    for_each_batched_solve(
        context, triangle, b, [&](auto factors, auto sides, int64_t, int count, int columns) {
          check(Vendor<T>::trsm_batched(context.blas(), CUBLAS_SIDE_LEFT, fill, operation,
                                        CUBLAS_DIAG_NON_UNIT, n, columns, native(&one), factors, n,
                                        sides, n, count),
                "trsmBatched");
        });
    return;
  }
  for_each_single_solve(b, [&](int64_t member, T* sides, int columns) {
    const auto* factor = native(triangle[member]);
    if (columns == 1) {
      check(Vendor<T>::trsv(context.blas(), fill, operation, CUBLAS_DIAG_NON_UNIT, n, factor, n,
                            native(sides), 1),
            "trsv");
    } else {
      check(Vendor<T>::trsm(context.blas(), CUBLAS_SIDE_LEFT, fill, operation, CUBLAS_DIAG_NON_UNIT,
                            n, columns, native(&one), factor, n, native(sides), n),
            "trsm");
    }
  });
}

#define INSTANTIATE(T) \
  template void trsm(Context&, Matrices<T>, cublasFillMode_t, Matrices<T>, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
