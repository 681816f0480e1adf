#pragma once

#include <cstdint>

namespace jaxsolve {

// Which entries define a Hermitian matrix. jaxsolve/dense/common/_hermitian.py holds the same
// numbers.
enum class Triangle : int32_t { kBoth = 0, kLower = 1, kUpper = 2 };

}  // namespace jaxsolve
