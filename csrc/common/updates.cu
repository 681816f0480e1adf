#include "common/updates.h"

#include "device/flat_grid.h"
#include "device/lane_group.h"
#include "device/staged_product.h"
#include "vendor/blocked.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Job {
  Stack<const T> left, right;
  Stack<T> result;  // a member for each piece of each product
  int pieces = 1, piece_depth = 0;
  bool on_tensor_cores = uses_tensor_cores<T>();
};

template <typename T, Reading kLeft, int kDown, int kAcross>
__global__ void __launch_bounds__(4 * kWarpSize, sizeof(T) == 4 ? 4 : 2)
    update_kernel(const __grid_constant__ Job<T> job, unsigned down, unsigned across) {
  using Product = StagedProduct<T, kLeft, kDown, kAcross>;
  const unsigned block = simt::block(), part = block / across / down, member = part / job.pieces;
  const int top = block / across % down * Product::kRows,
            start = block % across * Product::kColumns;
  const Corner<T> square =
      corner_of(job.result, part).from(top + Product::top(), start + Product::start());
  Corner<const T> left = corner_of(job.left, member), right = corner_of(job.right, member);
  SquareSums<T> sums;
  // Sums that are no wider than the result are kept apart from it, as cuBLAS keeps them.
  constexpr bool kIsWider = sizeof(Real<T>) == 4;
  if constexpr (kLeft == Reading::kPlain) {
    if (kIsWider) sums.load(square);
    left = left.from(top, 0), right = right.from(0, start);
  } else {
    const int first = part % job.pieces * job.piece_depth;
    left = left.from(first, top), right = right.from(first, start);
    left.rows = right.rows = std::min(right.rows, job.piece_depth);
  }
  Product::update(sums, *simt::dynamic_shared<typename Product::Stages>(),
                  kLeft == Reading::kPlain || job.on_tensor_cores,
                  square.rows <= 0 || square.columns <= 0,
                  [&](auto subtract) { subtract(left, right); });
  if (kLeft == Reading::kPlain && !kIsWider) sums.add(square);
  if (kLeft != Reading::kPlain) sums.for_each([](int, int, T& entry) { entry = T(0) - entry; });
  sums.store(square);
}

template <Reading kLeft, int kDown, int kAcross, typename T>
void launch_update(simt::Stream stream, const Job<T>& job) {
  using Product = StagedProduct<T, kLeft, kDown, kAcross>;
  const unsigned down = ceil_div(job.result.rows, Product::kRows),
                 across = ceil_div(job.result.columns, Product::kColumns);
  simt::launch(
      update_kernel<T, kLeft, kDown, kAcross>,
      {job.result.count * down * across, Product::kThreads, sizeof(typename Product::Stages)},
      stream, job, down, across);
}

constexpr int kLanesOfSum = 4;

// A few lanes, a quarter of the warp apart, share each entry.
template <typename T>
__global__ void add_pieces_kernel(const T* terms, int pieces, Stack<T> result) {
  constexpr int kApart = kWarpSize / kLanesOfSum;
  const int64_t item = thread_in_grid() / kWarpSize * kApart + warp_lane() % kApart;
  const int64_t member = quotient(item, result.stride);
  T sum = T(0);
  terms += item + member * (pieces - 1) * result.stride;
#pragma unroll 16
  for (int piece = warp_lane() / kApart; piece < pieces && member < result.count;
       piece += kLanesOfSum)
    sum = sum + terms[piece * result.stride];
  sum = LaneGroup{kWarpSize}.reduce(sum, Add(), kApart);
  if (member < result.count && warp_lane() < kApart) result.data[item] = sum;
}

// For doubles cuBLAS is on the tensor cores too, and itself cuts a long sum up.
template <typename T>
constexpr bool kSumsInPieces = !std::is_same_v<T, double>;

constexpr int kLeastPieceDepth = 128, kLargeTile = 128;

// So many entries of a result give each multiprocessor all the warps that it holds.
int64_t entries_that_fill() {
  return int64_t{simt::current_device().multiprocessors} * kLargeTile * kLargeTile;
}

}  // namespace

template <typename T>
void subtract_product(simt::Stream stream, Stack<const T> left, Stack<const T> right,
                      Stack<T> result) {
  // In the other types ours gains only by costing the host less than cuBLAS does.
  constexpr bool kIsFaster = std::is_same_v<T, float>;
  const bool is_small = 16 * result.count * result.rows * result.columns <= entries_that_fill();
  if (uses_tensor_cores<T>() && (kIsFaster || is_small)) {
    const Job<T> job = {left, right, result};
    if constexpr (kIsFaster) {
      if (result.columns <= kSquareSide) return launch_update<Reading::kPlain, 4, 1>(stream, job);
    }
    return launch_update<Reading::kPlain, 2, 2>(stream, job);
  }
  multiply<T>(stream, {left}, {right}, result, /*subtract=*/true);
}

template <typename T>
int64_t scratch_for_pieces(int64_t batch, int rows, int columns, int depth) {
  const int64_t most = batch * rows * columns * (depth / kLeastPieceDepth);
  return kSumsInPieces<T> ? std::min(most, entries_that_fill()) : 0;
}

template <typename T>
void adjoint_product(simt::Stream stream, Stack<const T> left, Stack<const T> right,
                     Stack<T> result, T* scratch) {
  if constexpr (kSumsInPieces<T>) {
    const int rows = result.rows, columns = result.columns;
    const bool is_flat = rows <= kSquareSide;
    const int64_t entries = result.count * round_up(rows, is_flat ? kSquareSide : kLargeTile) *
                            round_up(columns, kLargeTile);
    const int wanted =
        std::min<int64_t>(entries_that_fill() / entries, right.rows / kLeastPieceDepth);
    const int depth = round_up(ceil_div(right.rows, std::max(wanted, 1)), kSquareSide);
    const int pieces = ceil_div(right.rows, depth);
    if (sizeof(Real<T>) == 4 ? uses_tensor_cores<T>() || pieces > 1 : pieces > 4) {
      const Stack<T> terms = {pieces > 1 ? scratch : result.data, result.count * pieces, rows,
                              columns};
      const Job<T> job = {left, right, terms, pieces, depth};
      is_flat ? launch_update<Reading::kAdjoint, 1, 4>(stream, job)
              : launch_update<Reading::kAdjoint, 2, 2>(stream, job);
      if (pieces == 1) return;
      return launch_threads(add_pieces_kernel<T>,
                            result.count * result.stride * kLanesOfSum + kWarpSize, stream, scratch,
                            pieces, result);
    }
  }
  multiply<T>(stream, {left, Reading::kAdjoint}, {right}, result, /*subtract=*/false);
}

#define INSTANTIATE(T)                                                                    \
  template void subtract_product(simt::Stream, Stack<const T>, Stack<const T>, Stack<T>); \
  template int64_t scratch_for_pieces<T>(int64_t, int, int, int);                         \
  template void adjoint_product(simt::Stream, Stack<const T>, Stack<const T>, Stack<T>, T*);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
