#include "ffi/stacks.h"
#include "ffi/targets.h"
#include "systems/systems.h"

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

XLA_FFI_DEFINE_HANDLER(kSettle, handle_settle, (bind<3, 1>()), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kGradient, handle_gradient, (bind<2, 1>().Attr<bool>("hermitian")),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

Targets systems_targets() {
  return {{"jaxsolve_settle_failures", reinterpret_cast<void*>(kSettle)},
          {"jaxsolve_matrix_gradient", reinterpret_cast<void*>(kGradient)}};
}

}  // namespace jaxsolve
