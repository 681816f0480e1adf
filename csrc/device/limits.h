// The limits that the kernels share with Python, for a type of scalar.
#pragma once

#include "../../jaxsolve/_core/kernel_limits.h"

namespace jaxsolve {

template <typename T>
constexpr int limit_for(const int (&by_size)[3]) {
  return by_size[sizeof(T) / 8];
}

template <typename T>
inline constexpr int kPanelWidth = limit_for<T>(limits::kPanelWidth);
template <typename T>
inline constexpr int kPanelRows = limit_for<T>(limits::kPanelRows);

using limits::kChainColumns, limits::kMaxPeers, limits::kMaxStreamedOrder;
using limits::kMaxGradientColumns, limits::kMaxGradientOrder;

}  // namespace jaxsolve
