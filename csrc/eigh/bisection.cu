// The eigenvalues of tridiagonal matrices, from Sturm counts.
//
// The search is over the floats' bit patterns, so it ends at neighbouring floats however small the
// eigenvalue.
#include "device/flat_grid.h"
#include "device/scaling.h"
#include "eigh/stages.h"

namespace jaxsolve {
namespace {

// Unsigned integers that are in the same order as the floats.
template <typename T>
struct Ordinal {
  static constexpr Bits<T> kSign = Bits<T>{1} << (8 * sizeof(T) - 1);

  static JAXSOLVE_INLINE Bits<T> of(T value) {
    const Bits<T> bits = to_bits(value);
    return bits & kSign ? ~bits : bits | kSign;
  }

  static JAXSOLVE_INLINE T value(Bits<T> ordinal) {
    return from_bits(ordinal & kSign ? ordinal ^ kSign : ~ordinal);
  }
};

// It works on the 32 bits that hold a pivot's sign and exponent, which is the cheaper.
template <typename T>
JAXSOLVE_INLINE int count_below(const TridiagonalRow<T>* rows, int n, T x) {
  constexpr int kLow = 8 * sizeof(T) - 32;
  constexpr uint32_t kSign = 1u << 31;
  // A coupling's square over this cannot overflow, and beside the largest entry it is nothing.
  const uint32_t least_pivot = size_key(T(0x1p-44));
  int count = 0;
  T reciprocal = 0;
#pragma unroll 8
  for (int i = 0; i < n; ++i) {
    const TridiagonalRow<T> row = rows[i];
    const Bits<T> pivot =
        to_bits(std::fma(-row.coupling * row.coupling, reciprocal, row.diagonal - x));
    const uint32_t top = pivot >> kLow, low = kLow == 0 ? 0 : pivot;
    const uint32_t raised = std::max(top & ~kSign, least_pivot) | (top & kSign);
    count += top >> 31;
    reciprocal = simt::normal_reciprocal(from_bits(Bits<T>{raised} << kLow | low));
  }
  return count;
}

// An eigenvalue has `lanes` neighbouring lanes. All lanes of a warp that are in one interval, for
// one eigenvalue or several, cut it together.
template <typename T>
__global__ void bisect_kernel(Tridiagonals<T> matrices, Subset subset, int lanes, T* values) {
  using Key = Bits<T>;
  const int n = matrices.n, lane = warp_lane(), threads = round_up(subset.count * lanes, kWarpSize);
  const int64_t member = thread_in_grid() / threads;
  if (member >= matrices.batch) return;
  const int wanted = thread_in_grid() % threads / lanes;
  const int index = subset.first + std::min(wanted, subset.count - 1);
  const T bound = std::ldexp(T(1), Limits<T>::max_exponent / 2);

  Key below = Ordinal<T>::of(-bound), above = Ordinal<T>::of(bound);
  while (simt::ballot(above - below > 1) != 0) {
    const unsigned starts =
        simt::ballot(simt::shuffle(below, std::max(lane - 1, 0), kWarpSize) != below) | 1;
    const unsigned later = starts >> lane >> 1;
    const int first = simt::highest_bit(starts << (kWarpSize - 1 - lane)) - (kWarpSize - 1 - lane);
    const int size = (later != 0 ? lane + 1 + simt::lowest_bit(later) : kWarpSize) - first;
    const Key step = (above - below - 1) / (size + 1) + 1;
    const auto point = [&](int i) { return std::min<Key>(above - below, step * i) + below; };
    const int count =
        count_below(matrices.rows + member * n, n, Ordinal<T>::value(point(lane - first + 1)));
    int part = 0;  // how many of the points are not above this eigenvalue
#pragma unroll
    for (int stride = kWarpSize; stride > 0; stride /= 2) {
      const int theirs = simt::shuffle(count, (first + part + stride - 1) % kWarpSize, kWarpSize);
      if (part + stride <= size && theirs <= index) part += stride;
    }
    const Key new_above = point(part + 1);
    below = std::min(point(part), above - 1);
    above = new_above;
  }
  // The sum turns -0 into 0.
  if (lane % lanes == 0 && wanted < subset.count)
    values[member * subset.count + wanted] = Ordinal<T>::value(below) + T(0);
}

// A rounded count may fall as its point rises, and so two warps may disagree on the order of equal
// eigenvalues. A warp takes a member, and raises each to the greatest before it.
template <typename T>
__global__ void enforce_order_kernel(int64_t batch, int n, T* values) {
  const int64_t member = thread_in_grid() / kWarpSize;
  if (member >= batch) return;
  values += member * n;
  T greatest = Limits<T>::lowest();
  for (int i = warp_lane(); i - warp_lane() < n; i += kWarpSize) {
    T value = std::fmax(greatest, i < n ? values[i] : greatest);
#pragma unroll
    for (int back = 1; back < kWarpSize; back *= 2) {
      value = std::fmax(value, simt::shuffle(value, std::max(warp_lane() - back, 0), kWarpSize));
    }
    if (i < n) values[i] = value;
    greatest = simt::shuffle(value, kWarpSize - 1, kWarpSize);
  }
}

}  // namespace

template <typename T>
void bisect(simt::Stream stream, const Tridiagonals<T>& matrices, Subset subset, int lanes,
            T* values) {
  const int64_t warps = matrices.batch * ceil_div(subset.count * lanes, kWarpSize);
  launch_threads(bisect_kernel<T>, warps * kWarpSize, stream, matrices, subset, lanes, values);
  launch_threads(enforce_order_kernel<T>, matrices.batch * kWarpSize, stream, matrices.batch,
                 subset.count, values);
}

#define INSTANTIATE(T) template void bisect(simt::Stream, const Tridiagonals<T>&, Subset, int, T*);
JAXSOLVE_FOR_EACH_REAL(INSTANTIATE)

}  // namespace jaxsolve
