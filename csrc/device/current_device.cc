#include <algorithm>
#include <atomic>
#include <limits>

#include "device/simt.h"

namespace jaxsolve::simt {
namespace {

constexpr int kNoLimit = std::numeric_limits<int>::max();
std::atomic<int> most_multiprocessors = kNoLimit, most_shared_bytes = kNoLimit;

}  // namespace

Device current_device() {
  int index;
  check(cudaGetDevice(&index), "cudaGetDevice");
  const auto attribute = [&](cudaDeviceAttr name, int most = kNoLimit) {
    int value;
    check(cudaDeviceGetAttribute(&value, name, index), "cudaDeviceGetAttribute");
    return std::min(value, most);
  };
  const int shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, most_shared_bytes);
  // 8.0, 9.0 and 10.0. To ask for the speed of doubles itself takes a millisecond.
  const bool has_fast_doubles =
      shared_bytes >= 160 * 1024 && attribute(cudaDevAttrComputeCapabilityMinor) == 0;
  return {attribute(cudaDevAttrMultiProcessorCount, most_multiprocessors), shared_bytes,
          attribute(cudaDevAttrL2CacheSize), has_fast_doubles};
}

void pretend_smaller_device(int multiprocessors, int shared_bytes) {
  most_multiprocessors = multiprocessors;
  most_shared_bytes = shared_bytes;
}

}  // namespace jaxsolve::simt
