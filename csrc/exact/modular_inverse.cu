// Gauss-Jordan elimination in place, modulo a prime, a panel of 32 columns at a time.
//
// A panel has pivots in rows I and columns J, with P = M[I, J]. With E(I) and E(J) those columns of
// the identity, eliminating them all is one product:
//
//     M += (E(I) - M[:, J]) * inv(P) * (M[I, :] + E(J)^T)
//
// Rows are never swapped. In the end inv(A)[j, i] = M[pivot row of j, pivot column of i].
#include "device/error.h"
#include "exact/exact.h"
#include "exact/plane_product.h"

namespace jaxsolve {
namespace {

constexpr int kPanel = kWarpSize;
constexpr int kNone = -1;

struct Elimination {
  const Modulus* modulus;
  uint32_t* matrix;
  int rows, columns;
  int32_t *pivot_rows, *pivot_columns;
  uint32_t* pivot_product;
  uint32_t* panel_inverse;  // inv(P), transposed, with zeros for columns that have no pivot
  uint32_t* pivot_lines;    // columns x kPanel: the last two factors' product, transposed
  uint32_t* multipliers;    // rows x kWordPlanes x kPanel: the first factor

  JAXSOLVE_INLINE uint32_t& at(int64_t row, int64_t column) const {
    return matrix[row * columns + column];
  }
};

__global__ void reduce_entries_kernel(IntegerMatrix a, Elimination state) {
  const int64_t entry = thread_in_grid();
  if (entry == 0) *state.pivot_product = 1;
  if (entry >= a.rows * a.columns) return;
  const Modulus modulus = *state.modulus;
  const uint8_t* bytes = a.bytes + entry * a.width;
  uint32_t residue = modulus.append_digit(0, int8_t(bytes[a.width - 1]));
  for (int64_t i = a.width - 2; i >= 0; --i) residue = modulus.append_digit(residue, bytes[i]);
  state.matrix[entry] = residue;
}

// The sum over the lanes s of their `factor` times table[s][this lane].
JAXSOLVE_INLINE uint32_t combine_rows(const Modulus& modulus, uint32_t factor,
                                      const uint32_t* table) {
  uint64_t low = 0, high = 0;
#pragma unroll 8
  for (int s = 0; s < kPanel; ++s) {
    const uint64_t term =
        uint64_t{simt::shuffle(factor, s, kWarpSize)} * table[s * kPanel + warp_lane()];
    low += uint32_t(term);
    high += term >> 32;
  }
  return modulus.reduce((uint64_t{modulus.reduce(high)} << 32) + low);
}

struct PanelStorage {
  uint32_t basis[kPanel * kPanel];
  uint32_t pivot_row[kPanel];
  uint32_t pivot, inverse_scale;
  int leading_columns[kPanel];
};

// One block takes the unused rows 32 at a time, until each column has a pivot or no row is left.
// Lane c has column c. Warp w has a candidate row, and the pivot row of column w. In a column that
// has its pivot, a row's entry is its coefficient on that pivot's original row.
__global__ void __launch_bounds__(kPanel* kPanel)
    find_pivots_kernel(Elimination state, int first_column) {
  auto& shared = simt::shared<PanelStorage>();
  const Modulus modulus = *state.modulus;
  const int lane = warp_lane(), warp = warp_in_block();
  const bool in_matrix = lane < state.columns - first_column;
  const unsigned all_columns = simt::ballot(in_matrix);
  unsigned found = 0;
  uint32_t basis = 0, product = 1;

  // Starting at the diagonal, a dense matrix needs one batch.
  const int batches = ceil_div(state.rows, kPanel);
  for (int turn = 0; turn < batches && found != all_columns; ++turn) {
    const int64_t row = int64_t{(first_column / kPanel + turn) % batches} * kPanel + warp;
    const bool is_candidate = in_matrix && row < state.rows && state.pivot_columns[row] == kNone;
    uint32_t candidate = is_candidate ? state.at(row, first_column + lane) : 0;
    shared.basis[warp * kPanel + lane] = basis;
    if (!simt::sync_block_any(candidate != 0)) continue;
    if (found != 0) {
      const uint32_t kept = found >> lane & 1 ? 0 : candidate;
      candidate =
          modulus.reduce(kept + modulus.prime - combine_rows(modulus, candidate, shared.basis));
    }

    // Rows are held times the product of the pivots so far, which leaves one inversion for all.
    uint32_t scale = 1, product_of_scales = 1;
    while (true) {
      const unsigned nonzero = simt::ballot(candidate != 0) & ~found;
      if (lane == 0) shared.leading_columns[warp] = nonzero ? simt::lowest_bit(nonzero) : kNone;
      simt::sync_block();
      const unsigned independent = simt::ballot(shared.leading_columns[lane] != kNone);
      if (independent == 0) break;
      const int chosen = simt::lowest_bit(independent), column = shared.leading_columns[chosen];
      if (warp == chosen) {
        shared.pivot_row[lane] = lane == column ? scale : candidate;
        if (lane == column) {
          shared.pivot = candidate;
          state.pivot_rows[first_column + column] = row;
          state.pivot_columns[row] = first_column + column;
        }
        candidate = 0;
      }
      simt::sync_block();
      const uint32_t pivot = shared.pivot, of_pivot_row = shared.pivot_row[lane];
      const auto eliminate = [&](uint32_t entry) {
        const uint32_t factor = modulus.prime - simt::shuffle(entry, column, kWarpSize);
        return modulus.reduce(uint64_t{factor} * of_pivot_row +
                              uint64_t{lane == column ? 0 : entry} * pivot);
      };
      candidate = eliminate(candidate);
      basis = warp == column ? modulus.multiply_add(of_pivot_row, scale) : eliminate(basis);
      if (warp == 0) product_of_scales = modulus.multiply_add(product_of_scales, scale);
      scale = modulus.multiply_add(scale, pivot);
      found |= 1u << column;
    }
    if (warp == 0) {
      const uint32_t inverse = modulus.invert(lane == 0 ? product_of_scales : scale);
      if (lane == 0) product = modulus.multiply_add(modulus.multiply_add(product, scale), inverse);
      if (lane == 1) shared.inverse_scale = inverse;
    }
    simt::sync_block();
    basis = modulus.multiply_add(basis, shared.inverse_scale);
  }
  state.panel_inverse[lane * kPanel + warp] = found >> lane & 1 ? basis : 0;
  if (simt::thread() == 0) {
    *state.pivot_product = modulus.multiply_add(*state.pivot_product, product);
  }
}

// A warp takes a column of the matrix, or a row. Lane s has the panel's column s.
__global__ void form_factors_kernel(Elimination state, int first_column) {
  const int64_t line = thread_in_grid() / kWarpSize, row = line - state.columns;
  if (row >= state.rows) return;
  const Modulus modulus = *state.modulus;
  const int lane = warp_lane();
  const int64_t column = int64_t{first_column} + lane;
  const int pivot_row = column < state.columns ? state.pivot_rows[column] : kNone;
  if (line < state.columns) {
    const uint32_t entry = pivot_row == kNone ? 0 : state.at(pivot_row, line) + (line == column);
    state.pivot_lines[line * kPanel + lane] = combine_rows(modulus, entry, state.panel_inverse);
  } else {
    const uint32_t entry = pivot_row == kNone ? 0 : state.at(row, column);
    store_multiples(modulus, modulus.reduce(modulus.prime - entry + (row == pivot_row)),
                    state.multipliers + row * kWordPlanes * kPanel, kPanel, lane);
  }
}

using UpdateTiles = Tiling<2, 4, 1, 4, 1>;

// The product is formed transposed, so that neighbouring lanes write neighbouring entries.
__global__ void __launch_bounds__(UpdateTiles::kThreads)
    update_kernel(PlaneOperands factors, Elimination state) {
  const TilePlace<UpdateTiles> place(factors, simt::block());
  if (place.first_column >= factors.columns) return;
  const Modulus modulus = *state.modulus;
  uint32_t old[UpdateTiles::kFragments];
#pragma unroll
  for (int f = 0; f < UpdateTiles::kFragments; ++f) {
    old[f] = place.within(factors, f) ? state.at(place.column(f), place.row(f)) : 0;
  }
  int32_t sums[UpdateTiles::kFragments][4] = {};
  accumulate_tile<UpdateTiles, false>(factors, place, sums);
#pragma unroll
  for (int f = 0; f < UpdateTiles::kFragments; ++f) {
    const uint32_t entry = modulus.reduce(join_planes(sums[f]) + old[f]);
    if (place.within(factors, f)) state.at(place.column(f), place.row(f)) = entry;
  }
}

__global__ void gather_inverse_kernel(Elimination state, uint32_t* inverse) {
  const int64_t entry = thread_in_grid();
  if (entry >= int64_t{state.rows} * state.columns) return;
  const int row = state.pivot_rows[entry / state.rows];
  const int column = state.pivot_columns[entry % state.rows];
  inverse[entry] = row == kNone || column == kNone ? 0 : state.at(row, column);
}

}  // namespace

void invert_modulo(simt::Stream stream, const Workspace& workspace, const uint32_t* prime,
                   IntegerMatrix a, ModularInverse result) {
  const int64_t entries = a.rows * a.columns;
  const Elimination state = {prepare_modulus(stream, workspace, prime),
                             workspace.take<uint32_t>(entries),
                             checked_int(a.rows, "the number of rows"),
                             checked_int(a.columns, "the number of columns"),
                             result.pivot_rows,
                             workspace.take<int32_t>(a.rows),
                             result.pivot_product,
                             workspace.take<uint32_t>(kPanel * kPanel),
                             workspace.take<uint32_t>(a.columns * kPanel),
                             workspace.take<uint32_t>(a.rows * kWordPlanes * kPanel)};
  simt::fill_bytes(stream, state.pivot_rows, uint8_t(kNone), a.columns * sizeof(int32_t));
  simt::fill_bytes(stream, state.pivot_columns, uint8_t(kNone), a.rows * sizeof(int32_t));
  launch_threads(reduce_entries_kernel, entries, stream, a, state);

  const PlaneOperands factors = {reinterpret_cast<const uint8_t*>(state.pivot_lines),
                                 reinterpret_cast<const uint8_t*>(state.multipliers),
                                 a.columns,
                                 a.rows,
                                 kPanel * sizeof(uint32_t),
                                 /*first_signed_row=*/a.columns};
  for (int64_t first = 0; first < a.columns; first += kPanel) {
    simt::launch(find_pivots_kernel, 1, kPanel * kPanel, stream, state, int(first));
    launch_threads(form_factors_kernel, (a.columns + a.rows) * kWarpSize, stream, state,
                   int(first));
    launch_tiles<UpdateTiles>(update_kernel, stream, factors, state);
  }
  launch_threads(gather_inverse_kernel, entries, stream, state, result.inverse);
}

}  // namespace jaxsolve
