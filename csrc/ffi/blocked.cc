// Handlers for the routines of solvers/dense.h, which take workspace and may call the vendor.
#include "ffi/stacks.h"
#include "ffi/targets.h"
#include "solvers/dense.h"

namespace jaxsolve {
namespace {

ffi::Error handle_cholesky(simt::Stream stream, Input a, Output upper, Output status,
                           ffi::ScratchAllocator scratch, int32_t triangle) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    require(a.dimensions() == upper->dimensions());
    factor_cholesky(stream, workspace_of(scratch), stack<const T>(a), Triangle{triangle},
                    cholesky_factors<T>(*upper, *status));
  });
}

ffi::Error handle_lu(simt::Stream stream, Input a, Output lu, Output order, Output scales,
                     Output status, ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    require(a.dimensions() == lu->dimensions());
    factor_lu(stream, workspace_of(scratch), stack<const T>(a),
              lu_factors<T>(*lu, *order, *scales, *status));
  });
}

ffi::Error handle_qr(simt::Stream stream, Input a, Output packed, Output overlaps,
                     ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    start_as(stream, a, packed);
    factor_qr(stream, workspace_of(scratch), qr_factors<decltype(zero)>(*packed, *overlaps));
  });
}

ffi::Error handle_apply_q(simt::Stream stream, Input packed, Input overlaps, Input b, Output x,
                          ffi::ScratchAllocator scratch, bool adjoint) {
  return dispatch(b, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = qr_factors<T>(packed, overlaps);
    start_as(stream, b, x);
    apply_q(stream, workspace_of(scratch), factors, adjoint,
            joined_stack<T>(*x, factors.packed.count, factors.packed.rows));
  });
}

// The triangle is in the first rows of a matrix that may be tall.
ffi::Error handle_substitute(simt::Stream stream, Input a, Input b, Output x,
                             ffi::ScratchAllocator scratch, bool upper, int32_t reading,
                             bool unit_diagonal) {
  return dispatch(b, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = stack<const T>(a);
    const int n = matrices.columns;
    require(matrices.rows >= n);
    start_as(stream, b, x);
    substitute<T>(stream, workspace_of(scratch),
                  {matrices.part(0, 0, n, n), upper, Reading{reading}, unit_diagonal},
                  joined_stack<T>(*x, matrices.count, n));
  });
}

template <int kOperands, int kResults>
auto bind_with_scratch() {
  return bind<kOperands, kResults>().template Ctx<ffi::ScratchAllocator>();
}

XLA_FFI_DEFINE_HANDLER(kCholesky, handle_cholesky,
                       (bind_with_scratch<1, 2>().Attr<int32_t>("triangle")));
XLA_FFI_DEFINE_HANDLER(kLu, handle_lu, (bind_with_scratch<1, 4>()));
XLA_FFI_DEFINE_HANDLER(kQr, handle_qr, (bind_with_scratch<1, 2>()));
XLA_FFI_DEFINE_HANDLER(kApplyQ, handle_apply_q, (bind_with_scratch<3, 1>().Attr<bool>("adjoint")));
XLA_FFI_DEFINE_HANDLER(
    kSubstitute, handle_substitute,
    (bind_with_scratch<2, 1>().Attr<bool>("upper").Attr<int32_t>("reading").Attr<bool>(
        "unit_diagonal")));

}  // namespace

Targets blocked_targets() {
  return {{"jaxsolve_cholesky", reinterpret_cast<void*>(kCholesky)},
          {"jaxsolve_lu", reinterpret_cast<void*>(kLu)},
          {"jaxsolve_qr", reinterpret_cast<void*>(kQr)},
          {"jaxsolve_apply_q", reinterpret_cast<void*>(kApplyQ)},
          {"jaxsolve_substitute", reinterpret_cast<void*>(kSubstitute)}};
}

}  // namespace jaxsolve
