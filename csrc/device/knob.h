#pragma once
#include <cstdlib>
namespace jaxsolve {
inline int knob(const char* name, int usual) {
  const char* s = getenv(name);
  return s ? atoi(s) : usual;
}
}  // namespace jaxsolve
