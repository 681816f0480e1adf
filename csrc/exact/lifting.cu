// Steps of Dixon's iteration. Each is two products, with the rest of its work done in their last
// lines, or in a third stage if the matrix has entries of several bytes.
#include <stdexcept>
#include <string>

#include "exact/exact.h"
#include "exact/plane_product.h"

namespace jaxsolve {
namespace {

constexpr int kMaxOrder = kMaxDepth / sizeof(uint32_t);

struct Iteration {
  int64_t n, sides, width, planes;
  int64_t padded_rows, depth;  // of each plane of the matrix
  int32_t* residual;
  uint32_t* residues;     // the residual modulo the prime, as the inverse's right operand
  uint8_t* digit_planes;  // the digit, as the matrix's right operand
  int64_t* plane_sums;    // sides x width x padded_rows: each plane of the matrix times the digit

  JAXSOLVE_INLINE int32_t& residual_at(int64_t plane, int64_t row, int64_t side) const {
    return residual[(plane * n + row) * sides + side];
  }

  JAXSOLVE_INLINE int64_t& plane_sum_at(int64_t plane, int64_t row, int64_t side) const {
    return plane_sums[(side * width + plane) * padded_rows + row];
  }

  JAXSOLVE_INLINE void store_residue(const Modulus& modulus, int64_t row, int64_t side,
                                     uint32_t residue) const {
    store_multiples(modulus, residue, residues + side * kWordPlanes * n, n, row);
  }

  // Long division from the top plane needs no carries. Sums are below 2^55, so quotients are below
  // 2^26 and stay so.
  template <typename SumOfPlane>
  JAXSOLVE_INLINE void update_residual(const Modulus& modulus, int64_t row, int64_t side,
                                       SumOfPlane sum_of_plane) const {
    constexpr int64_t kBias = int64_t{1} << 26;  // keeps each dividend positive
    uint32_t remainder = 0, residue = 0;
    for (int64_t plane = planes - 1; plane >= 0; --plane) {
      int32_t& entry = residual_at(plane, row, side);
      const int64_t sum = plane < width ? sum_of_plane(plane) : 0;
      const auto division =
          modulus.divide(int64_t{remainder} * 256 + entry - sum + kBias * modulus.prime);
      remainder = division.remainder;
      entry = int64_t(division.quotient) - kBias;
      residue = modulus.append_digit(residue, entry);
    }
    store_residue(modulus, row, side, residue);
  }
};

// A thread takes a place in the padded planes.
__global__ void split_planes_kernel(IntegerMatrix a, Iteration state, uint8_t* planes) {
  const int64_t place = thread_in_grid(), row = place / state.depth, column = place % state.depth;
  if (row >= state.padded_rows) return;
  const bool in_matrix = row < a.rows && column < a.columns;
  for (int64_t plane = 0; plane < a.width; ++plane) {
    planes[plane * state.padded_rows * state.depth + place] =
        in_matrix ? a.bytes[(row * a.columns + column) * a.width + plane] : 0;
  }
}

__global__ void start_kernel(Iteration state, const Modulus* stored_modulus,
                             const int32_t* residual) {
  const int64_t row = thread_in_grid() % state.n, side = thread_in_grid() / state.n;
  if (side >= state.sides) return;
  const Modulus modulus = *stored_modulus;
  uint32_t residue = 0;
  for (int64_t plane = state.planes - 1; plane >= 0; --plane) {
    const int32_t entry = residual[(plane * state.n + row) * state.sides + side];
    state.residual_at(plane, row, side) = entry;
    residue = modulus.append_digit(residue, entry);
  }
  state.store_residue(modulus, row, side, residue);
}

struct StoreDigit {
  Iteration state;
  uint32_t* digits;

  JAXSOLVE_INLINE void operator()(const Modulus& modulus, int64_t row, int64_t side,
                                  int64_t value) const {
    const uint32_t digit = modulus.reduce(value);
    digits[row * state.sides + side] = digit;
#pragma unroll
    for (int p = 0; p < kWordPlanes; ++p) {
      state.digit_planes[(side * kWordPlanes + p) * state.depth + row] = digit >> 8 * p;
    }
  }
};

struct UpdateResidual {
  Iteration state;

  JAXSOLVE_INLINE void operator()(const Modulus& modulus, int64_t row, int64_t side,
                                  int64_t value) const {
    if (row < state.n) state.update_residual(modulus, row, side, [&](int64_t) { return value; });
  }
};

struct StorePlaneSum {
  Iteration state;

  JAXSOLVE_INLINE void operator()(const Modulus&, int64_t row_of_all_planes, int64_t side,
                                  int64_t value) const {
    state.plane_sum_at(0, row_of_all_planes, side) = value;
  }
};

JAXSOLVE_INLINE void update_from_plane_sums(const Iteration& state, Modulus modulus,
                                            int64_t entry) {
  const int64_t row = entry % state.n, side = entry / state.n;
  state.update_residual(modulus, row, side,
                        [&](int64_t plane) { return state.plane_sum_at(plane, row, side); });
}

__global__ void update_residual_kernel(Iteration state, const Modulus* modulus) {
  if (thread_in_grid() < state.n * state.sides)
    update_from_plane_sums(state, *modulus, thread_in_grid());
}

struct Steps {
  Iteration state;
  PlaneOperands inverse_times_residual, matrix_times_digit;
  uint32_t* digits;
  int64_t count;

  constexpr StoreDigit store_digit(int64_t step) const {
    return {state, digits + step * state.n * state.sides};
  }
};

using Narrow = Tiling<1, 1, 16, 16, 4>;

// With few right-hand sides a stage takes less time than a launch, so one launch does all of them.
__global__ void __launch_bounds__(Narrow::kThreads)
    all_steps_kernel(Steps steps, const Modulus* stored_modulus, int blocks, unsigned* arrivals) {
  const Modulus modulus = *stored_modulus;
  const Iteration& state = steps.state;
  unsigned expected = 0;
  const auto multiply = [&](const PlaneOperands& operands, const auto& finish) {
    for (int64_t part = simt::block(); part < count_tiles<Narrow>(operands); part += blocks) {
      if (part >= blocks) simt::sync_block();
      multiply_part<Narrow>(operands, part, modulus, finish);
    }
    simt::sync_blocks(arrivals, expected += blocks);
  };
  for (int64_t step = 0; step < steps.count; ++step) {
    multiply(steps.inverse_times_residual, steps.store_digit(step));
    if (state.width == 1) {
      multiply(steps.matrix_times_digit, UpdateResidual{state});
      continue;
    }
    multiply(steps.matrix_times_digit, StorePlaneSum{state});
    const int64_t first = (warp_in_block() * blocks + simt::block()) * kWarpSize + warp_lane();
    for (int64_t entry = first; entry < state.n * state.sides; entry += blocks * Narrow::kThreads) {
      update_from_plane_sums(state, modulus, entry);
    }
    simt::sync_blocks(arrivals, expected += blocks);
  }
}

void take_steps_in_one_launch(simt::Stream stream, const Workspace& workspace, const Steps& steps,
                              const Modulus* modulus) {
  const int blocks = std::min<int64_t>(count_tiles<Narrow>(steps.matrix_times_digit),
                                       simt::current_device().multiprocessors);
  unsigned* arrivals = workspace.take<unsigned>(1);
  simt::fill_bytes(stream, arrivals, 0, sizeof(unsigned));
  simt::launch(all_steps_kernel, {blocks, Narrow::kThreads, 0, blocks}, stream, steps, modulus,
               blocks, arrivals);
}

void take_steps_singly(simt::Stream stream, const Steps& steps, const Modulus* modulus) {
  const Iteration& state = steps.state;
  for (int64_t step = 0; step < steps.count; ++step) {
    plane_product(stream, steps.inverse_times_residual, modulus, steps.store_digit(step));
    if (state.width == 1) {
      plane_product(stream, steps.matrix_times_digit, modulus, UpdateResidual{state});
    } else {
      plane_product(stream, steps.matrix_times_digit, modulus, StorePlaneSum{state});
      launch_threads(update_residual_kernel, state.n * state.sides, stream, state, modulus);
    }
  }
}

}  // namespace

void lift(simt::Stream stream, const Workspace& workspace, const uint32_t* prime,
          const Lifting& lifting) {
  const int64_t n = lifting.a.rows, width = lifting.a.width, sides = lifting.sides;
  if (n > kMaxOrder || n * sizeof(uint32_t) % kSlabBytes != 0 || lifting.planes < width) {
    throw std::invalid_argument("lifting needs an order that 16 divides, of at most " +
                                std::to_string(kMaxOrder) +
                                ", and a residual as wide as the matrix's entries");
  }
  const int64_t padded_rows = round_up(n, kMaxTileRows);
  const int64_t depth = round_up(n, kSlabBytes);
  const Iteration state = {n,
                           sides,
                           width,
                           lifting.planes,
                           padded_rows,
                           depth,
                           lifting.next_residual,
                           workspace.take<uint32_t>(sides * kWordPlanes * n),
                           workspace.take<uint8_t>(sides * kWordPlanes * depth),
                           workspace.take<int64_t>(width > 1 ? sides * width * padded_rows : 0)};
  const Modulus* modulus = prepare_modulus(stream, workspace, prime);
  uint8_t* planes = workspace.take<uint8_t>(width * padded_rows * depth);
  simt::fill_bytes(stream, state.digit_planes, 0, sides * kWordPlanes * depth);
  launch_threads(split_planes_kernel, padded_rows * depth, stream, lifting.a, state, planes);
  launch_threads(start_kernel, n * sides, stream, state, modulus, lifting.residual);

  const PlaneOperands inverse_times_residual = {reinterpret_cast<const uint8_t*>(lifting.inverse),
                                                reinterpret_cast<const uint8_t*>(state.residues),
                                                n,
                                                sides,
                                                int(n * sizeof(uint32_t)),
                                                /*first_signed_row=*/n};
  const PlaneOperands matrix_times_digit = {planes, state.digit_planes, width * padded_rows,
                                            sides,  int(depth),         (width - 1) * padded_rows};
  const Steps steps = {state, inverse_times_residual, matrix_times_digit, lifting.digits,
                       lifting.steps};
  if (sides <= 4) {
    take_steps_in_one_launch(stream, workspace, steps, modulus);
  } else {
    take_steps_singly(stream, steps, modulus);
  }
}

}  // namespace jaxsolve
