// Chooses, from a table, the compiled size that serves a matrix of order n.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

namespace jaxsolve {

// Orders up to N, with the lanes that one matrix gets when a scalar has 4, 8 or 16 bytes.
// Zero lanes leaves that scalar to the next class.
template <int N, int kLanes4, int kLanes8, int kLanes16>
struct SizeClass {
  static constexpr int kOrder = N;
  template <typename T>
  static constexpr int kLanes = sizeof(T) == 4   ? kLanes4
                                : sizeof(T) == 8 ? kLanes8
                                                 : kLanes16;
};

template <typename... Classes>
struct SizeClasses {
  template <typename T>
  static constexpr int kLargest = std::max({Classes::template kLanes<T> ? Classes::kOrder : 0 ...});

  // Calls `run` with the layout of the first class that is large enough, as a null pointer.
  template <template <typename, int, int> class Layout, typename T, typename Run>
  static void choose(int n, Run run) {
    const auto attempt = [&](auto size_class) {
      using Class = decltype(size_class);
      constexpr int kLanes = Class::template kLanes<T>;
      const bool fits = kLanes > 0 && n >= 1 && n <= Class::kOrder;
      if constexpr (kLanes > 0) {
        if (fits) run(static_cast<Layout<T, Class::kOrder, kLanes>*>(nullptr));
      }
      return fits;
    };
    if (!(attempt(Classes{}) || ...)) {
      throw std::invalid_argument("no fused kernel takes a matrix of order " + std::to_string(n));
    }
  }
};

}  // namespace jaxsolve
