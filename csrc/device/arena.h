// Hands out pieces of one allocation. What is taken from a copy is free again for the original.
#pragma once

#include <algorithm>
#include <cstdint>

namespace jaxsolve {

template <typename Size, int kAlignment>
class AlignedArena {
 public:
  constexpr explicit AlignedArena(char* memory) : memory_(memory) {}

  // This one has no memory, and records how much its users would take. They must then do no work.
  constexpr explicit AlignedArena(Size* peak_bytes) : peak_bytes_(peak_bytes) {}
  constexpr bool only_measures() const { return peak_bytes_ != nullptr; }

  template <typename T>
  constexpr T* take(Size count) {
    const Size start = used_;
    used_ += (count * Size{sizeof(T)} + kAlignment - 1) / kAlignment * kAlignment;
    if (!only_measures()) return reinterpret_cast<T*>(memory_ + start);
    *peak_bytes_ = std::max(*peak_bytes_, used_);
    return nullptr;
  }

 private:
  char* memory_ = nullptr;
  Size* peak_bytes_ = nullptr;
  Size used_ = 0;
};

// Of global memory.
using Arena = AlignedArena<int64_t, 256>;

}  // namespace jaxsolve
