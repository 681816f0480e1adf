// From XLA's untyped buffers to typed pointers, and from exceptions to XLA's errors.
#pragma once

#include <numeric>
#include <stdexcept>

#include "device/error.h"
#include "device/scalar.h"
#include "device/simt.h"
#include "device/workspace.h"
#include "xla/ffi/api/ffi.h"

namespace jaxsolve {

namespace ffi = xla::ffi;
using Input = ffi::AnyBuffer;
using Output = ffi::Result<ffi::AnyBuffer>;

template <typename Run>
ffi::Error catch_errors(Run run) {
  try {
    run();
    return ffi::Error::Success();
  } catch (const OutOfMemory& error) {
    return {ffi::ErrorCode::kResourceExhausted, std::string("jaxsolve: ") + error.what()};
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jaxsolve: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jaxsolve: ") + error.what());
  }
}

// Calls `run` with a zero of the buffer's scalar type.
template <typename Run>
ffi::Error dispatch(const ffi::AnyBuffer& buffer, Run run) {
  return catch_errors([&] {
    switch (buffer.element_type()) {
      case ffi::F32:
        return run(float{});
      case ffi::F64:
        return run(double{});
      case ffi::C64:
        return run(Complex<float>{});
      case ffi::C128:
        return run(Complex<double>{});
      default:
        throw std::invalid_argument("the dtype must be float32, float64, complex64 or complex128");
    }
  });
}

// The start of a binding: the stream, then so many operands and results.
template <int kOperands, int kResults>
auto bind() {
  if constexpr (kResults > 0) {
    return bind<kOperands, kResults - 1>().template Ret<ffi::AnyBuffer>();
  } else if constexpr (kOperands > 0) {
    return bind<kOperands - 1, 0>().template Arg<Input>();
  } else {
    return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<simt::Stream>>();
  }
}

template <int kOperands, int kResults>
auto bind_with_scratch() {
  return bind<kOperands, kResults>().template Ctx<ffi::ScratchAllocator>();
}

inline Workspace workspace_of(ffi::ScratchAllocator& scratch) {
  return Workspace([&scratch](size_t bytes) {
    const auto memory = scratch.Allocate(bytes);
    if (!memory) {
      throw OutOfMemory("out of memory for " + std::to_string(bytes) + " bytes of workspace");
    }
    return *memory;
  });
}

// The buffer's data, once it is known to hold `count` values of T.
template <typename T>
T* data(const ffi::AnyBuffer& buffer, int64_t count) {
  if (buffer.size_bytes() != count * sizeof(T)) {
    throw std::invalid_argument("the operands' shapes or dtypes do not match");
  }
  return static_cast<T*>(buffer.untyped_data());
}

// For a routine that works in place. XLA has usually given the two one buffer.
inline void start_as(simt::Stream stream, Input operand, Output result) {
  char* destination = data<char>(*result, operand.size_bytes());
  if (destination == operand.untyped_data()) return;
  simt::copy_bytes(stream, destination, operand.untyped_data(), operand.size_bytes());
}

// A result that the caller may have left out, or null.
template <typename T>
T* optional_result(ffi::RemainingRets results, size_t index, int64_t count) {
  if (index >= results.size()) return nullptr;
  auto result = results.get<ffi::AnyBuffer>(index);
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return data<T>(**result, count);
}

// The axes of a stack of matrices, with all the leading ones merged.
struct StackShape {
  int64_t count, rows, columns;

  explicit StackShape(const ffi::AnyBuffer& buffer) {
    const auto axes = buffer.dimensions();
    if (axes.size() < 2) throw std::invalid_argument("an operand has fewer than two axes");
    count = std::accumulate(axes.begin(), axes.end() - 2, int64_t{1}, std::multiplies<>());
    rows = axes[axes.size() - 2];
    columns = axes[axes.size() - 1];
  }

  int64_t size() const { return count * rows * columns; }
};

}  // namespace jaxsolve
