#include "solvers/dense.h"

namespace jaxsolve {
namespace {

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

template <typename T>
void potrf_each(Context& context, Matrices<T> a, int* info) {
  constexpr cudaDataType kType = Vendor<T>::kType;
  const int n = a.rows;
  SolverWorkspace work;
  check(cusolverDnXpotrf_bufferSize(context.solver(), context.solver_params(), kLower, n, kType,
                                    a.data, n, kType, &work.device_bytes, &work.host_bytes),
        "potrf's workspace query");
  work.allocate(context);
  for (int64_t i = 0; i < a.batch; ++i) {
    check(cusolverDnXpotrf(context.solver(), context.solver_params(), kLower, n, kType, a[i], n,
                           kType, work.device, work.device_bytes, work.host, work.host_bytes,
                           info + i),
          "potrf");
  }
}

template <typename T>
void potrf_batched(Context& context, Matrices<T> a, int* info) {
  const MemberPointers<T> pointers(context, a);
  for_each_chunk(a.batch, members_per_call(a), [&](int64_t first, int count) {
    check(Vendor<T>::potrf_batched(context.solver(), kLower, a.rows,
                                   pointers.point_at(first, count), a.rows, info + first, count),
          "potrfBatched");
  });
}

}  // namespace

template <typename T>
void potrf(Context& context, Matrices<T> a, int* info) {
  if (a.batch == 1 || a.rows >= 256 * a.batch) {
    potrf_each(context, a, info);
  } else {
    potrf_batched(context, a, info);
  }
  mark_failures(context.stream(), a.data, a.stride(), info, a.batch);
}

template <typename T>
void potrs(Context& context, Matrices<T> lower, Matrices<T> b) {
  const int n = lower.rows;
  // potrs is these two solves. potrsBatched takes one right-hand side, and wins only at middling n.
  if (b.columns > 1 || lower.batch == 1 || n < 48 || n > 128) {
    trsm(context, lower, kLower, b, /*adjoint=*/false);
    trsm(context, lower, kLower, b, /*adjoint=*/true);
    return;
  }
  int* bad_argument = context.scratch<int>(1);  // the returned status says the same
  for_each_batched_solve(context, lower, b, [&](auto factors, auto sides, int64_t, int count, int) {
    check(Vendor<T>::potrs_batched(context.solver(), kLower, n, 1, factors, n, sides, n,
                                   bad_argument, count),
          "potrsBatched");
  });
}

#define INSTANTIATE(T)                              \
  template void potrf(Context&, Matrices<T>, int*); \
  template void potrs(Context&, Matrices<T>, Matrices<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
