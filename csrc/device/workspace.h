// Device memory that stays valid for the work that one call puts on its stream.
#pragma once

#include <cstddef>
#include <functional>
#include <utility>

namespace jaxsolve {

class Workspace {
 public:
  explicit Workspace(std::function<void*(size_t bytes)> allocate)
      : allocate_(std::move(allocate)) {}

  template <typename T>
  T* take(size_t count) const {
    return count == 0 ? nullptr : static_cast<T*>(allocate_(count * sizeof(T)));
  }

 private:
  std::function<void*(size_t bytes)> allocate_;
};

}  // namespace jaxsolve
