// Hands out pieces of one allocation. What is taken from a copy is free again for the original.
#pragma once

#include <algorithm>
#include <cstdint>

namespace jaxsolve {

class Arena {
 public:
  explicit Arena(char* memory) : memory_(memory) {}

  // This one has no memory, and records how much its users would take. They must then do no work.
  explicit Arena(int64_t* peak_bytes) : peak_bytes_(peak_bytes) {}
  bool only_measures() const { return peak_bytes_ != nullptr; }

  template <typename T>
  T* take(int64_t count) {
    const int64_t start = used_;
    used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    if (!only_measures()) return reinterpret_cast<T*>(memory_ + start);
    *peak_bytes_ = std::max(*peak_bytes_, used_);
    return nullptr;
  }

 private:
  static constexpr int64_t kAlignment = 256;

  char* memory_ = nullptr;
  int64_t* peak_bytes_ = nullptr;
  int64_t used_ = 0;
};

}  // namespace jaxsolve
