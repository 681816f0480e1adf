// XLA's header, with stand-ins for what only its GPU back end gives a handler.
#pragma once

#include <cstring>
#include <vector>
#include_next "xla/ffi/api/ffi.h"

namespace xla::ffi {

template <typename T>
struct HostStream {};

template <typename T>
struct CtxDecoding<HostStream<T>> {
  using Type = T;
  static std::optional<T> Decode(const XLA_FFI_Api*, XLA_FFI_ExecutionContext*, DiagnosticEngine&) {
    return T{};
  }
};

class HostScratch {
 public:
  // Filled with huge numbers, so that reading it before writing shows.
  std::optional<void*> Allocate(size_t bytes) {
    pieces_.push_back(std::vector<Line>(bytes / sizeof(Line) + 1));
    return std::memset(pieces_.back().data(), 0x7e, bytes);
  }

 private:
  struct alignas(256) Line {
    char bytes[256];
  };
  std::vector<std::vector<Line>> pieces_;
};

template <>
struct CtxDecoding<HostScratch> {
  using Type = HostScratch;
  static std::optional<Type> Decode(const XLA_FFI_Api*, XLA_FFI_ExecutionContext*,
                                    DiagnosticEngine&) {
    return HostScratch{};
  }
};

}  // namespace xla::ffi

#define PlatformStream HostStream
#define ScratchAllocator HostScratch
