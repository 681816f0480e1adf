#include "ffi/targets.h"
#include "qr/qr.h"
#include "systems/operands.h"

namespace jaxsolve {
namespace {

template <typename T>
QrFactors<T> qr_factors(Input packed, Input overlaps) {
  const QrFactors<T> factors = {stack<T>(packed), stack<T>(overlaps)};
  const int n = factors.packed.columns;
  require(factors.packed.rows >= n && factors.overlaps.count == factors.packed.count &&
          factors.overlaps.rows == n && factors.overlaps.columns == std::min(n, kPanelWidth<T>));
  return factors;
}

template <typename T>
Sides<T> fitted_sides(Stack<const T> a, Fit fit, Input b, Output x, Output status) {
  const int m = a.rows, n = a.columns;
  const int given = fit == Fit::kLeastSquares ? m : fit == Fit::kLeastNorm ? n : m + n;
  return sides<T>(a.count, given, fit == Fit::kAugmented ? given : m + n - given, b, x, status);
}

ffi::Error handle_gels(simt::Stream stream, Input a, Input b, Output x, Output status,
                       ffi::RemainingRets optional, int32_t fit, double tolerance) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = stack<const T>(a);
    Real<T>* scales = optional_result<Real<T>>(optional, 0, matrices.count * matrices.columns);
    require(scales != nullptr || Fit{fit} != Fit::kAugmented);
    small_gels(stream, matrices, Fit{fit}, tolerance,
               fitted_sides(matrices, Fit{fit}, b, x, status), scales);
  });
}

ffi::Error handle_stored_gels(simt::Stream stream, Input a, Input scales, Input packed,
                              Input overlaps, Input factor_status, Input b, Output x, Output status,
                              int32_t fit) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = qr_factors<T>(packed, overlaps);
    const auto matrices = stack_like<const T>(a, factors.packed);
    stored_gels<T>(stream,
                   {matrices, data<Real<T>>(scales, matrices.count * matrices.columns), factors,
                    data<Status>(factor_status, matrices.count)},
                   Fit{fit}, fitted_sides(matrices, Fit{fit}, b, x, status));
  });
}

ffi::Error handle_qr(simt::Stream stream, Input a, Output packed, Output overlaps,
                     ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    start_as(stream, a, packed);
    factor_qr(stream, workspace_of(scratch), qr_factors<decltype(zero)>(*packed, *overlaps));
  });
}

ffi::Error handle_rank(simt::Stream stream, Input a, Input scales, Input packed, Output status,
                       double tolerance) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto tall = stack<const T>(a), r = stack<const T>(packed);
    require(tall.count == r.count && tall.columns == r.columns);
    judge_rank(stream, tall, data<Real<T>>(scales, r.count * r.columns), r, tolerance,
               data<Status>(*status, r.count));
  });
}

ffi::Error handle_apply_q(simt::Stream stream, Input packed, Input overlaps, Input b, Output x,
                          ffi::ScratchAllocator scratch, bool adjoint, bool is_upper) {
  return dispatch(b, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = qr_factors<T>(packed, overlaps);
    start_as(stream, b, x);
    const Stack<T> sides = joined_stack<T>(*x, factors.packed.count, factors.packed.rows);
    require(!is_upper || (!adjoint && sides.columns == StackShape(b).columns &&
                          sides.columns >= factors.packed.columns));
    apply_q(stream, workspace_of(scratch), factors, adjoint, sides, is_upper);
  });
}

// Calls `run(a, q, r, status)`.
template <typename Run>
ffi::Error with_factors(Input a, Output r, Output status, ffi::RemainingRets q, Run run) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = stack<const T>(a);
    const int64_t batch = matrices.count;
    const int m = matrices.rows, k = stack<T>(*r).rows;
    require(k == m || (k == matrices.columns && k < m));
    run(matrices, Stack<T>{optional_result<T>(q, 0, batch * m * k), batch, m, k},
        stack_like<T>(*r, matrices.part(0, 0, k, matrices.columns)), data<Status>(*status, batch));
  });
}

ffi::Error handle_small_qr(simt::Stream stream, Input a, Output r, Output status,
                           ffi::RemainingRets q) {
  return with_factors(a, r, status, q, [&](auto... arrays) { small_qr(stream, arrays...); });
}

ffi::Error handle_finished(simt::Stream stream, Input a, Output r, Output status,
                           ffi::RemainingRets q, ffi::ScratchAllocator scratch) {
  return with_factors(a, r, status, q, [&](auto... arrays) {
    finished_qr(stream, workspace_of(scratch), arrays...);
  });
}

ffi::Error handle_packed(simt::Stream stream, Input a, Output packed, Output taus,
                         ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = stack<const T>(a);
    packed_qr(stream, workspace_of(scratch), matrices, stack_like<T>(*packed, matrices),
              data<T>(*taus, matrices.count * std::min(matrices.rows, matrices.columns)));
  });
}

ffi::Error handle_overlaps(simt::Stream stream, Input packed, Input taus, Output overlaps) {
  return dispatch(packed, [&](auto zero) {
    using T = decltype(zero);
    const auto factors = qr_factors<T>(packed, *overlaps);
    find_overlaps<T>(stream, factors.packed,
                     data<T>(taus, factors.packed.count * factors.packed.columns),
                     factors.overlaps);
  });
}

XLA_FFI_DEFINE_HANDLER(kFinished, handle_finished,
                       (bind<1, 2>().RemainingRets().Ctx<ffi::ScratchAllocator>()));
XLA_FFI_DEFINE_HANDLER(kPacked, handle_packed, (bind_with_scratch<1, 2>()));
XLA_FFI_DEFINE_HANDLER(kOverlaps, handle_overlaps, (bind<2, 1>()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(
    kGels, handle_gels,
    (bind<2, 2>().RemainingRets().Attr<int32_t>("fit").Attr<double>("tolerance")),
    {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kStoredGels, handle_stored_gels, (bind<6, 2>().Attr<int32_t>("fit")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kQr, handle_qr, (bind_with_scratch<1, 2>()));
XLA_FFI_DEFINE_HANDLER(kRank, handle_rank, (bind<3, 1>().Attr<double>("tolerance")),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kApplyQ, handle_apply_q,
                       (bind_with_scratch<3, 1>().Attr<bool>("adjoint").Attr<bool>("is_upper")));
XLA_FFI_DEFINE_HANDLER(kSmallQr, handle_small_qr, (bind<1, 2>().RemainingRets()),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets qr_targets() {
  return {{"jaxsolve_small_gels", reinterpret_cast<void*>(kGels)},
          {"jaxsolve_stored_gels", reinterpret_cast<void*>(kStoredGels)},
          {"jaxsolve_small_qr", reinterpret_cast<void*>(kSmallQr)},
          {"jaxsolve_qr_factors", reinterpret_cast<void*>(kFinished)},
          {"jaxsolve_qr_packed", reinterpret_cast<void*>(kPacked)},
          {"jaxsolve_qr_overlaps", reinterpret_cast<void*>(kOverlaps)},
          {"jaxsolve_qr", reinterpret_cast<void*>(kQr)},
          {"jaxsolve_rank", reinterpret_cast<void*>(kRank)},
          {"jaxsolve_apply_q", reinterpret_cast<void*>(kApplyQ)}};
}

}  // namespace jaxsolve
