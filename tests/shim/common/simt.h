// Stands in for csrc/common/simt.h, so that the kernels' own source runs on the host.
// It is a test aid: slow, and never part of the library.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace jaxsolve::simt {

using Stream = void*;

namespace host {

// Each thread runs until it has to wait. Running them in both orders exposes a missing barrier.
void reverse_thread_order(bool reverse);
void run_grid(int64_t blocks, int threads, const std::function<void()>& kernel);
// Waits for the whole warp, and returns what each of its lanes offered.
const uint64_t* exchange(uint64_t offer);
void* shared_bytes(size_t size);
void defer_copy(void* destination, const void* source, size_t size);

}  // namespace host

int thread();
int64_t block();
bool sync_block_any(bool vote);
void await_copies();

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), int64_t blocks, int threads, Stream, Args... args) {
  host::run_grid(blocks, threads, [&] { kernel(args...); });
}

template <typename Storage>
Storage& shared() {
  return *static_cast<Storage*>(host::shared_bytes(sizeof(Storage)));
}

inline void fill_bytes(Stream, void* memory, uint8_t value, size_t bytes) {
  std::memset(memory, value, bytes);
}

inline void sync_block() { sync_block_any(false); }
inline void sync_warp() { host::exchange(0); }

inline unsigned ballot(bool vote) {
  const uint64_t* votes = host::exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

template <typename T>
T shuffle(T value, int source, int width) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, host::exchange(bits) + (thread() % 32 / width * width + source), sizeof(T));
  return value;
}

template <typename T>
T shuffle_xor(T value, int mask) {
  return shuffle(value, thread() % 32 ^ mask, 32);
}

template <bool kSignedLeft>
void multiply_bytes(int32_t (&sums)[4], const uint32_t* upper, const uint32_t* lower,
                    const uint32_t* right) {
  using Left = std::conditional_t<kSignedLeft, int8_t, uint8_t>;
  struct Share {
    Left left[2][8];
    uint8_t right[8];
  } mine;
  std::memcpy(mine.left[0], upper, 8);
  std::memcpy(mine.left[1], lower, 8);
  std::memcpy(mine.right, right, 8);
  const uint64_t* addresses = host::exchange(reinterpret_cast<uint64_t>(&mine));
  const int g = thread() % 32 / 4, t = thread() % 4;
  for (int i = 0; i < 4; ++i) {
    for (int quarter = 0; quarter < 4; ++quarter) {
      const auto* row = reinterpret_cast<const Share*>(addresses[4 * g + quarter]);
      const auto* column = reinterpret_cast<const Share*>(addresses[4 * (2 * t + i % 2) + quarter]);
      for (int k = 0; k < 8; ++k) sums[i] += row->left[i / 2][k] * column->right[k];
    }
  }
  sync_warp();  // the other lanes have read `mine`
}

template <typename T>
void copy_async(T* destination, const T* source, bool exists) {
  static const T zero = {};
  host::defer_copy(destination, exists ? &source[0] : &zero, sizeof(T));
}

inline void prefetch(const void* address) { (void)*static_cast<const volatile char*>(address); }

inline void atomic_add(int64_t* sum, int64_t term) { *sum += term; }

inline uint32_t multiply_high(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint64_t multiply_high(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }

inline int lowest_bit(unsigned bits) { return __builtin_ctz(bits); }
inline int highest_bit(unsigned bits) { return 31 - __builtin_clz(bits); }

// In single precision these are an ulp off on purpose, as the hardware's may be.
inline float rough_reciprocal(float x) { return std::nextafter(1 / x, 0.0f); }
inline float rough_rsqrt(float x) { return std::nextafter(1 / std::sqrt(x), 0.0f); }
inline double rough_reciprocal(double x) { return 1 / x; }
inline double rough_rsqrt(double x) { return 1 / std::sqrt(x); }

}  // namespace jaxsolve::simt
