#pragma once

#include <cfenv>

// XLA's threads flush subnormal numbers, which a GPU keeps.
class KeepSubnormals {
 public:
  KeepSubnormals() {
    std::fegetenv(&of_caller_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~KeepSubnormals() { std::fesetenv(&of_caller_); }

 private:
  std::fenv_t of_caller_;
};
