// The programs' command lines, and their raw arrays on standard input and output.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "device/scalar.h"
#include "device/simt.h"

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

// For a command line of ROUTINE DTYPE REVERSE NUMBER...: calls `run(zero, routine, numbers)`.
template <typename Run>
int run_for_dtype(int argc, char** argv, Run run) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::vector<int64_t> numbers;
  for (size_t i = 2; i < words.size(); ++i) numbers.push_back(std::stoll(words[i]));
  simt::host::reverse_thread_order(numbers.at(0));
  const std::string &routine = words.at(0), &dtype = words.at(1);
  if (dtype == "float32") run(float{}, routine, numbers);
  if (dtype == "float64") run(double{}, routine, numbers);
  if (dtype == "complex64") run(Complex<float>{}, routine, numbers);
  if (dtype == "complex128") run(Complex<double>{}, routine, numbers);
  return 0;
}

}  // namespace jaxsolve
