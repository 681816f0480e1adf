// The outcome for one batch member. jaxsolve/_core/_status.py holds the same encoding.
#pragma once

#include <cstdint>

namespace jaxsolve {

// The code is in the low bits, and the 1-based failing pivot above them.
using Status = int32_t;

inline constexpr Status kOk = 0;
inline constexpr Status kNotFinite = 1;
inline constexpr Status kNotPositiveDefinite = 2;
inline constexpr Status kSingular = 3;
inline constexpr Status kRankDeficient = 4;
inline constexpr Status kNotConverged = 5;
inline constexpr Status kNotHermitian = 6;
inline constexpr Status kUnstable = 7;

constexpr Status at_pivot(Status code, int index) { return code | index << 4; }

constexpr Status code_of(Status status) { return status & 15; }
constexpr int pivot_of(Status status) { return status >> 4; }

// The tests of a factorisation. jaxsolve/dense/systems/_factor_checks.py holds the same values.
enum class Checks : int32_t { kNone, kGrowth, kAll };

}  // namespace jaxsolve
