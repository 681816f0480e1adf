// Failures of a whole call. Those of one batch member are statuses: see status.h.
#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

namespace jaxsolve {

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();

inline int checked_int(int64_t value, const char* what) {
  if (value < 0 || value > kMaxInt) {
    throw std::invalid_argument(std::string(what) + " is " + std::to_string(value) +
                                ", but the limit is " + std::to_string(kMaxInt));
  }
  return static_cast<int>(value);
}

}  // namespace jaxsolve
