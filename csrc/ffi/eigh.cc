// Handlers for the eigensolvers. The optional results of ours are the eigenvectors and the status.
#include "kernels/eigh/eigh.h"
#include "ffi/buffers.h"
#include "ffi/targets.h"
#include "kernels/small.h"
#include "solvers/eigh.h"

namespace jaxsolve {
namespace {

template <typename T>
Eigenproblems<T> eigenproblems(Input a, Output values, ffi::RemainingRets optional, bool vectors) {
  const StackShape shape(a);
  const int64_t size = shape.count * shape.rows * shape.rows;
  return {data<T>(a, size),
          data<Real<T>>(*values, shape.count * shape.rows),
          vectors ? optional_result<T>(optional, 0, size) : nullptr,
          optional_result<Status>(optional, vectors ? 1 : 0, shape.count),
          shape.count,
          checked_int(shape.rows, "the order")};
}

ffi::Error handle_small(simt::Stream stream, Input a, Output values, ffi::RemainingRets optional,
                        int32_t triangle, bool vectors) {
  return dispatch(a, [&](auto zero) {
    small_eigh(stream, eigenproblems<decltype(zero)>(a, values, optional, vectors),
               Triangle{triangle});
  });
}

ffi::Error handle_large(simt::Stream stream, Input a, Output values, ffi::RemainingRets optional,
                        int32_t triangle, bool vectors, ffi::ScratchAllocator scratch) {
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (kIsComplex<T>) {
      throw std::invalid_argument("this eigensolver takes real matrices");
    } else {
      const auto problems = eigenproblems<T>(a, values, optional, vectors);
      const EighPlan plan = plan_eigh<T>(problems.batch, problems.n, simt::current_device());
      large_eigh(stream, workspace_of(scratch), problems, Triangle{triangle}, plan);
    }
  });
}

ffi::Error handle_syevd(simt::Stream stream, Input a, Output eigenvectors, Output values,
                        bool vectors, ffi::ScratchAllocator scratch) {
  if (a.element_count() == 0) return ffi::Error::Success();
  return dispatch(a, [&](auto zero) {
    using T = decltype(zero);
    const StackShape shape(a);
    start_as(stream, a, eigenvectors);
    const Matrices<T> stack = {data<T>(*eigenvectors, shape.count * shape.rows * shape.rows),
                               shape.count, checked_int(shape.rows, "the order")};
    Context context(stream, workspace_of(scratch));
    syevd(context, stack, data<Real<T>>(*values, shape.count * shape.rows), vectors);
  });
}

auto bind_eigenproblems() {
  return bind<1, 1>().RemainingRets().Attr<int32_t>("triangle").Attr<bool>("vectors");
}

XLA_FFI_DEFINE_HANDLER(kSmall, handle_small, bind_eigenproblems(),
                       {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER(kLarge, handle_large, bind_eigenproblems().Ctx<ffi::ScratchAllocator>());
XLA_FFI_DEFINE_HANDLER(kSyevd, handle_syevd,
                       (bind<1, 2>().Attr<bool>("vectors").Ctx<ffi::ScratchAllocator>()));

}  // namespace

Targets eigh_targets() {
  return {{"jaxsolve_small_eigh", reinterpret_cast<void*>(kSmall)},
          {"jaxsolve_large_eigh", reinterpret_cast<void*>(kLarge)},
          {"jaxsolve_syevd", reinterpret_cast<void*>(kSyevd)}};
}

}  // namespace jaxsolve
