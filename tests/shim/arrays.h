// Raw arrays on standard input and output.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace jaxsolve {

// Poisoned, so that an output which the kernel skips is neither a right answer nor a NaN.
template <typename T>
std::vector<T> allocate(int64_t count) {
  std::vector<T> array(count);
  if (count > 0) std::memset(static_cast<void*>(array.data()), 0x7e, count * sizeof(T));
  return array;
}

template <typename T>
std::vector<T> receive(int64_t count) {
  std::vector<T> array = allocate<T>(count);
  if (count > 0 && std::fread(array.data(), sizeof(T), count, stdin) != array.size()) {
    throw std::runtime_error("the input is too short");
  }
  return array;
}

template <typename T>
void send(const std::vector<T>& array) {
  if (!array.empty()) std::fwrite(array.data(), sizeof(T), array.size(), stdout);
}

}  // namespace jaxsolve
