// Stands in for csrc/device/simt.h, so that the kernels' own source runs on the host.
// It is a test aid: slow, and never part of the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <type_traits>

#include "device/error.h"
#include "device/simt_types.h"

#define __grid_constant__
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

namespace jaxsolve::simt {

using Stream = void*;

Device current_device();
inline Stream stream_beside(Stream stream, Urgency = Urgency::kUsual) { return stream; }
inline void wait_for(Stream, Stream) {}

namespace host {

// While it has a device, launches are only held to that one's limits, and nothing is computed.
extern std::optional<Device> dry_run;

// Each thread runs until it has to wait. Running them in both orders exposes a missing barrier.
void reverse_thread_order(bool reverse);
void run_grid(Shape shape, const std::function<void()>& kernel);
// Waits for the whole warp, and returns what each of its lanes offered.
const uint64_t* exchange(uint64_t offer);
void note_progress();  // between two polls, or they count as a deadlock
void* shared_bytes(size_t size);
// The device's, unless a test forces a plan that is meant for a larger one.
inline int shared_limit = 99 * 1024;
void* dynamic_shared_bytes();
void defer_copy(void* destination, const void* source, size_t size);

}  // namespace host

int thread();
int threads();
int64_t block();
bool sync_block_any(bool vote);
void sync_blocks(unsigned* arrivals, unsigned target);
void let_others_run();
void await_copies();

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), Shape shape, Stream, Args... args) {
  host::run_grid(shape, [&] { kernel(args...); });
}

template <typename... Params, typename... Args>
void launch(void (*kernel)(Params...), int64_t blocks, int threads, Stream stream, Args... args) {
  launch(kernel, Shape{blocks, threads, 0}, stream, args...);
}

template <typename T>
T* dynamic_shared() {
  return static_cast<T*>(host::dynamic_shared_bytes());
}

template <typename Storage>
Storage& shared() {
  return *static_cast<Storage*>(host::shared_bytes(sizeof(Storage)));
}

inline void copy_bytes(Stream, void* destination, const void* source, size_t bytes) {
  std::memcpy(destination, source, bytes);
}

inline void fill_bytes(Stream, void* memory, uint8_t value, size_t bytes) {
  std::memset(memory, value, bytes);
}

inline void sync_block() { sync_block_any(false); }
inline void sync_warps() { sync_block(); }
inline void sync_warp() { host::exchange(0); }

inline unsigned ballot(bool vote) {
  const uint64_t* votes = host::exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

inline uint32_t warp_max(uint32_t value) {
  const uint64_t* values = host::exchange(value);
  return *std::max_element(values, values + 32);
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

namespace host {

// Calls `add(i, left, right)` for each term of this lane's i-th sum in a tensor core's product.
template <typename Left, typename Right, int kRows, int kQuarter, typename Add>
void multiply_fragments(const void* const (&rows)[kRows], const void* right, Add add) {
  struct Share {
    Left left[kRows][kQuarter];
    Right right[kQuarter];
  } mine;
  for (int r = 0; r < kRows; ++r) std::memcpy(mine.left[r], rows[r], sizeof mine.left[r]);
  std::memcpy(mine.right, right, sizeof mine.right);
  const uint64_t* addresses = exchange(reinterpret_cast<uint64_t>(&mine));
  const int g = thread() % 32 / 4, t = thread() % 4;
  for (int i = 0; i < 2 * kRows; ++i) {
    for (int quarter = 0; quarter < 4; ++quarter) {
      const auto* row = reinterpret_cast<const Share*>(addresses[4 * g + quarter]);
      const auto* column = reinterpret_cast<const Share*>(addresses[4 * (2 * t + i % 2) + quarter]);
      for (int k = 0; k < kQuarter; ++k) add(i, row->left[i / 2][k], column->right[k]);
    }
  }
  sync_warp();  // the other lanes have read `mine`
}

}  // namespace host

template <bool kSignedLeft>
void multiply_bytes(int32_t (&sums)[4], const uint32_t* upper, const uint32_t* lower,
                    const uint32_t* right) {
  using Left = std::conditional_t<kSignedLeft, int8_t, uint8_t>;
  host::multiply_fragments<Left, uint8_t, 2, 8>({upper, lower}, right,
                                                [&](int i, int x, int y) { sums[i] += x * y; });
}

struct Halves {
  float x, y;

  static float nearest(float value) {
    const float ulp = std::ldexp(1.0f, std::max(std::ilogb(value), -14) - 10);
    const float rounded = std::nearbyint(value / ulp) * ulp;
    return std::fabs(rounded) < 65536 ? rounded : value * INFINITY;
  }
  static Halves nearest(float x, float y) { return {nearest(x), nearest(y)}; }
  float first() const { return x; }
  float second() const { return y; }
};

inline float towards_zero(double exact) {
  const float nearest = exact;
  return std::fabs(nearest) > std::fabs(exact) ? std::nextafter(nearest, 0.0f) : nearest;
}

// Rounds as the hardware does.
inline void multiply_halves(float (&sums)[4], const Halves* upper, const Halves* lower,
                            const Halves* right) {
  double exact[4] = {sums[0], sums[1], sums[2], sums[3]};
  host::multiply_fragments<float, float, 2, 4>(
      {upper, lower}, right, [&](int i, double x, double y) { exact[i] += x * y; });
  for (int i = 0; i < 4; ++i) sums[i] = towards_zero(exact[i]);
}

inline void multiply_doubles(double (&sums)[4], double upper, double lower, double right) {
  host::multiply_fragments<double, double, 2, 1>(
      {&upper, &lower}, &right,
      [&](int i, double x, double y) { sums[i] = std::fma(x, y, sums[i]); });
}

template <bool kOnce = false, typename T>
void copy_async(T* destination, const T* source, bool exists) {
  static const T zero = {};
  host::defer_copy(destination, exists ? &source[0] : &zero, sizeof(T));
}

inline void publish(unsigned* address, unsigned value) { *address = value; }
inline unsigned observe(const unsigned* address) { return *address; }

inline void post(void* address, Message message) { *static_cast<Message*>(address) = message; }
inline Message poll(const void* address) { return *static_cast<const Message*>(address); }

inline void prefetch(const void* address) { (void)*static_cast<const volatile char*>(address); }
inline void prefetch_far(const void* address) { prefetch(address); }

template <typename T>
T* advanced(T* address, unsigned count, unsigned bytes) {
  return address + uint64_t{count} * bytes / sizeof(T);
}

inline int pinned(int value) { return value; }

inline void atomic_add(int64_t* sum, int64_t term) { *sum += term; }

inline unsigned take_ticket(unsigned* next) { return (*next)++; }

template <typename T>
void atomic_max(T* largest, T value) {
  *largest = std::max(*largest, value);
}

inline uint32_t multiply_high(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline uint64_t multiply_high(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }

inline int count_bits(unsigned bits) { return __builtin_popcount(bits); }
inline int lowest_bit(unsigned bits) { return __builtin_ctz(bits); }
inline int highest_bit(unsigned bits) { return 31 - __builtin_clz(bits); }
inline int highest_long_bit(uint64_t bits) { return 63 - __builtin_clzll(bits); }

// In single precision these are an ulp off on purpose, as the hardware's may be.
inline float roughly(float x) { return std::isinf(x) ? x : std::nextafter(x, 0.0f); }
inline float rough_reciprocal(float x) { return roughly(1 / x); }
inline float rough_rsqrt(float x) { return roughly(1 / std::sqrt(x)); }
inline double rough_reciprocal(double x) { return 1 / x; }
inline double rough_rsqrt(double x) { return 1 / std::sqrt(x); }
inline double rsqrt_to_20_bits(double x) { return (1 + 0x1p-20) / std::sqrt(x); }

template <typename R>
R normal_reciprocal(R x) {
  return rough_reciprocal(x);
}

}  // namespace jaxsolve::simt
