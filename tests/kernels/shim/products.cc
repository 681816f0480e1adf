// Stands in for csrc/vendor/blocked.cc and csrc/device/streams.cc.
#include "device/arithmetic.h"
#include "device/to_host.h"
#include "subnormals.h"
#include "vendor/blocked.h"

namespace jaxsolve {

int64_t simt::to_host(Stream, const int64_t* on_device) { return *on_device; }

template <typename T>
void multiply(simt::Stream, Operand<T> left, Operand<T> right, Stack<T> result, bool subtract) {
  if (simt::host::dry_run) return;
  const KeepSubnormals scope;
  const int depth = left.reading == Reading::kPlain ? left.matrices.columns : left.matrices.rows;
  for (int64_t member = 0; member < result.count; ++member) {
    const auto entry = [&](const Operand<T>& operand, int i, int j) {
      if (operand.reading == Reading::kPlain) return operand.matrices.row(member, i)[j];
      const T stored = operand.matrices.row(member, j)[i];
      return operand.reading == Reading::kAdjoint ? conj(stored) : stored;
    };
    for (int i = 0; i < result.rows; ++i) {
      for (int j = 0; j < result.columns; ++j) {
        T sum = T(0), &target = result.row(member, i)[j];
        for (int k = 0; k < depth; ++k)
          sum = multiply_add(entry(left, i, k), entry(right, k, j), sum);
        target = subtract ? target - sum : sum;
      }
    }
  }
}

#define INSTANTIATE(T) template void multiply(simt::Stream, Operand<T>, Operand<T>, Stack<T>, bool);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
