// Handlers for the routines of solvers/dense.h. Each overwrites its last operand, which the
// lowering aliases to its first result.
#include "ffi/buffers.h"
#include "ffi/targets.h"
#include "solvers/dense.h"

namespace jaxsolve {
namespace {

template <typename T>
Matrices<T> matrices(const ffi::AnyBuffer& buffer) {
  const StackShape shape(buffer);
  return {data<T>(buffer, shape.size()), shape.count, checked_int(shape.rows, "the number of rows"),
          shape.columns};
}

// In column-major order, the blocks of right-hand sides that share a factor are one wide matrix.
template <typename T>
Matrices<T> sides_of(const Matrices<T>& factor, const Matrices<T>& blocks) {
  if (blocks.rows != factor.rows || factor.batch == 0 || blocks.batch % factor.batch != 0) {
    throw std::invalid_argument("the right-hand sides do not match the factor");
  }
  return {blocks.data, factor.batch, blocks.rows, blocks.batch / factor.batch * blocks.columns};
}

// Calls `run(context, matrices)` with the result, which starts out equal to `operand`.
template <typename Run>
ffi::Error in_place(simt::Stream stream, ffi::ScratchAllocator& scratch, Input operand,
                    Output result, Run run) {
  if (operand.element_count() == 0) return ffi::Error::Success();
  return dispatch(operand, [&](auto zero) {
    using T = decltype(zero);
    T* destination = data<T>(*result, operand.element_count());
    if (destination != operand.untyped_data()) {
      check(cudaMemcpyAsync(destination, operand.untyped_data(), operand.size_bytes(),
                            cudaMemcpyDeviceToDevice, stream),
            "cudaMemcpy");
    }
    Context context(stream, workspace_of(scratch));
    run(context, matrices<T>(*result));
  });
}

template <typename Stack>
using ScalarOf = std::remove_pointer_t<decltype(Stack::data)>;

ffi::Error handle_potrf(simt::Stream stream, ffi::ScratchAllocator scratch, Input a, Output lower,
                        Output info) {
  return in_place(stream, scratch, a, lower, [&](Context& context, auto stack) {
    potrf(context, stack, data<int>(*info, stack.batch));
  });
}

ffi::Error handle_potrs(simt::Stream stream, ffi::ScratchAllocator scratch, Input lower, Input b,
                        Output x) {
  return in_place(stream, scratch, b, x, [&](Context& context, auto blocks) {
    const auto factor = matrices<ScalarOf<decltype(blocks)>>(lower);
    potrs(context, factor, sides_of(factor, blocks));
  });
}

ffi::Error handle_getrf(simt::Stream stream, ffi::ScratchAllocator scratch, Input a, Output lu,
                        Output pivots) {
  return in_place(stream, scratch, a, lu, [&](Context& context, auto stack) {
    getrf(context, stack, data<int>(*pivots, stack.batch * stack.rows));
  });
}

ffi::Error handle_getrs(simt::Stream stream, ffi::ScratchAllocator scratch, Input lu, Input pivots,
                        Input b, Output x, bool transpose) {
  return in_place(stream, scratch, b, x, [&](Context& context, auto blocks) {
    const auto factor = matrices<ScalarOf<decltype(blocks)>>(lu);
    getrs(context, factor, data<int>(pivots, factor.batch * factor.rows), sides_of(factor, blocks),
          transpose);
  });
}

ffi::Error handle_geqrf(simt::Stream stream, ffi::ScratchAllocator scratch, Input a, Output qr,
                        Output tau) {
  return in_place(stream, scratch, a, qr, [&](Context& context, auto stack) {
    geqrf(context, stack, data<ScalarOf<decltype(stack)>>(*tau, stack.batch * stack.columns));
  });
}

ffi::Error handle_ormqr(simt::Stream stream, ffi::ScratchAllocator scratch, Input qr, Input tau,
                        Input b, Output product, bool adjoint) {
  return in_place(stream, scratch, b, product, [&](Context& context, auto blocks) {
    using T = ScalarOf<decltype(blocks)>;
    const auto factor = matrices<T>(qr);
    ormqr(context, factor, data<T>(tau, factor.batch * factor.columns), sides_of(factor, blocks),
          adjoint);
  });
}

ffi::Error handle_trsm(simt::Stream stream, ffi::ScratchAllocator scratch, Input upper, Input b,
                       Output x, bool adjoint) {
  return in_place(stream, scratch, b, x, [&](Context& context, auto blocks) {
    const auto factor = matrices<ScalarOf<decltype(blocks)>>(upper);
    trsm(context, factor, CUBLAS_FILL_MODE_UPPER, sides_of(factor, blocks), adjoint);
  });
}

ffi::Error handle_syevd(simt::Stream stream, ffi::ScratchAllocator scratch, Input a,
                        Output eigenvectors, Output values, bool vectors) {
  return in_place(stream, scratch, a, eigenvectors, [&](Context& context, auto stack) {
    using R = Real<ScalarOf<decltype(stack)>>;
    syevd(context, stack, data<R>(*values, stack.batch * stack.rows), vectors);
  });
}

auto bind_matrix() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<simt::Stream>>()
      .Ctx<ffi::ScratchAllocator>()
      .Arg<Input>();
}
auto bind_factorization() { return bind_matrix().Ret<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>(); }
auto bind_two_operands() { return bind_matrix().Arg<Input>().Ret<ffi::AnyBuffer>(); }
auto bind_three_operands() { return bind_matrix().Arg<Input>().Arg<Input>().Ret<ffi::AnyBuffer>(); }

XLA_FFI_DEFINE_HANDLER(kPotrf, handle_potrf, bind_factorization());
XLA_FFI_DEFINE_HANDLER(kPotrs, handle_potrs, bind_two_operands());
XLA_FFI_DEFINE_HANDLER(kGetrf, handle_getrf, bind_factorization());
XLA_FFI_DEFINE_HANDLER(kGetrs, handle_getrs, bind_three_operands().Attr<bool>("transpose"));
XLA_FFI_DEFINE_HANDLER(kGeqrf, handle_geqrf, bind_factorization());
XLA_FFI_DEFINE_HANDLER(kOrmqr, handle_ormqr, bind_three_operands().Attr<bool>("adjoint"));
XLA_FFI_DEFINE_HANDLER(kTrsm, handle_trsm, bind_two_operands().Attr<bool>("adjoint"));
XLA_FFI_DEFINE_HANDLER(kSyevd, handle_syevd, bind_factorization().Attr<bool>("vectors"));

}  // namespace

Targets vendor_targets() {
  return {{"jaxsolve_potrf", reinterpret_cast<void*>(kPotrf)},
          {"jaxsolve_potrs", reinterpret_cast<void*>(kPotrs)},
          {"jaxsolve_getrf", reinterpret_cast<void*>(kGetrf)},
          {"jaxsolve_getrs", reinterpret_cast<void*>(kGetrs)},
          {"jaxsolve_geqrf", reinterpret_cast<void*>(kGeqrf)},
          {"jaxsolve_ormqr", reinterpret_cast<void*>(kOrmqr)},
          {"jaxsolve_trsm", reinterpret_cast<void*>(kTrsm)},
          {"jaxsolve_syevd", reinterpret_cast<void*>(kSyevd)}};
}

}  // namespace jaxsolve
