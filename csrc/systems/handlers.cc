#include "ffi/targets.h"
#include "systems/operands.h"

namespace jaxsolve {
namespace {

ffi::Error handle_settle(simt::Stream stream, Input failed, Input b, Input x, Output settled) {
  return dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    start_as(stream, x, settled);
    const auto solutions = stack<T>(*settled);
    settle_failures(stream, data<bool>(failed, solutions.count), stack_like<const T>(b, solutions),
                    solutions);
  });
}

ffi::Error handle_gradient(simt::Stream stream, Input x, Input y, Output gradient, bool hermitian) {
  return dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    const auto solutions = stack<const T>(x);
    const Stack<T> matrices = {nullptr, solutions.count, solutions.rows, solutions.rows};
    matrix_gradient(stream, solutions, stack_like<const T>(y, solutions), hermitian,
                    stack_like<T>(*gradient, matrices));
  });
}

ffi::Error handle_small_triangle(simt::Stream stream, Input a, Input b, Output x,
                                 ffi::RemainingRets status, bool upper, int32_t reading,
                                 bool unit_diagonal) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto systems = small_systems<T>(a, b, x, status);
    solve_small_triangle<T>(stream, systems,
                            {systems.matrices(), upper, Reading{reading}, unit_diagonal});
  });
}

ffi::Error handle_triangle(simt::Stream stream, Input a, Input b, Output x, Output status,
                           ffi::ScratchAllocator scratch, bool upper, int32_t reading,
                           bool unit_diagonal) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const auto matrices = square_stack<const T>(a);
    solve_triangle<T>(stream, workspace_of(scratch),
                      {matrices, upper, Reading{reading}, unit_diagonal},
                      square_sides(matrices, b, x, status));
  });
}

template <typename Binding>
auto with_form(Binding binding) {
  return std::move(binding)
      .template Attr<bool>("upper")
      .template Attr<int32_t>("reading")
      .template Attr<bool>("unit_diagonal");
}

XLA_FFI_DEFINE_HANDLER(kSmallTriangle, handle_small_triangle, with_form(bind_systems()),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kTriangle, handle_triangle, with_form(bind_with_scratch<2, 2>()));
XLA_FFI_DEFINE_HANDLER(kSettle, handle_settle, (bind<3, 1>()), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kGradient, handle_gradient, (bind<2, 1>().Attr<bool>("hermitian")),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets systems_targets() {
  return {{"jaxsolve_small_solve_triangle", reinterpret_cast<void*>(kSmallTriangle)},
          {"jaxsolve_solve_triangle", reinterpret_cast<void*>(kTriangle)},
          {"jaxsolve_settle_failures", reinterpret_cast<void*>(kSettle)},
          {"jaxsolve_matrix_gradient", reinterpret_cast<void*>(kGradient)}};
}

}  // namespace jaxsolve
