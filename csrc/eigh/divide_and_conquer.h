// Cuppen's method, a level at a time for the whole batch, from leaves solved by QR iteration.
//
// A `Form` of matrix has the `kSquares` of merge.h. It takes what ties a leaf to its neighbours
// from the leaf's `first_row` and `last_row`, and can `diagonalize` the rest.
#pragma once

#include <utility>

#include "device/product.h"
#include "eigh/merge.h"
#include "eigh/small.h"

namespace jaxsolve {

inline constexpr int kMaxLeaf = 32;

// A team takes a leaf.
template <typename Form, typename Layout, typename T>
__global__ void __launch_bounds__(WarpTiles<typename Layout::Tile>::kThreads)
    leaves_kernel(Merges<T, Form::kSquares> level, T* vectors) {
  using Lanes = typename Layout::Lanes;
  using Tiles = WarpTiles<typename Layout::Tile>;
  const int size = level.size, n = level.matrices.n;
  const int64_t leaves = level.rows() / size, first_leaf = Tiles::warp_in_grid() * Lanes::kPerWarp;
  if (first_leaf >= leaves) return;
  const int teams = std::min<int64_t>(leaves - first_leaf, +Lanes::kPerWarp);
  const Node<T> node(level, first_leaf + std::min(Lanes::index(), teams - 1));
  typename Layout::Tile& tile = Tiles::mine();
  const Layout matrix(tile, size);

  for (int j = Lanes::lane(); j < size; j += Layout::kLanes) {
    TridiagonalRow<T> row = {Limits<T>::max() / 4, 0};  // padding sorts last
    if (j < node.live) {
      const TridiagonalRow<T>* source = level.matrices.rows + node.member * n + node.first_row + j;
      row = *source;
      if (j == size - 1 && node.first_row + size < n) row = Form::last_row(row, source[1].coupling);
      if (j == 0) row = Form::first_row(row);
    }
    matrix.swept(j) = row;
  }
  for (int j = 0; j < size; ++j) matrix.my_rows(j) = Layout::unit_column(j);
  simt::sync_warp();
  const bool converged = Form::diagonalize(matrix, std::ldexp(T(1), kReducedExponent<T>));
  const bool exists = Lanes::index() < teams;
  if (!converged) level.matrices.status[node.member] = kNotConverged;
  sort_eigenvalues(tile, matrix, PowerOfTwo<T>(0), kOk,
                   exists ? level.values + node.start : nullptr);
  simt::sync_warp();

  const int j = warp_lane();
  for (int team = 0; team < teams && j < size; ++team) {
    T* column = vectors + (first_leaf + team) * size * size + j;
    const int source = tile.sorted_columns[j][team];
    for (int i = 0; i < size; ++i) column[i * size] = tile.at(team, i, source);
  }
}

template <typename Form, typename T>
void solve_leaves(simt::Stream stream, const Merges<T, Form::kSquares>& level, T* vectors) {
  constexpr int64_t kFew = 1024;
  const int64_t leaves = level.rows() / level.size;
  const auto launch = [&](auto lanes) {
    using Layout = ColumnLayout<T, kMaxLeaf, decltype(lanes)::value>;
    using Tiles = WarpTiles<typename Layout::Tile>;
    simt::launch(leaves_kernel<Form, Layout, T>,
                 ceil_div(leaves, Layout::Lanes::kPerWarp * Tiles::kWarps), Tiles::kThreads, stream,
                 level, vectors);
  };
  if (leaves <= kFew) {
    launch(std::integral_constant<int, kWarpSize>{});
  } else {
    launch(std::integral_constant<int, 2 * sizeof(T)>{});
  }
}

template <typename Form, typename T>
__global__ void pick_values_kernel(Merges<T, Form::kSquares> level, Subset subset, T* values) {
  const int64_t place = thread_in_grid(), member = place / subset.count;
  if (member >= level.matrices.batch) return;
  values[place] = level.values[member * level.padded + subset.first + place % subset.count];
}

template <typename Form, typename T>
void solve_by_merges(simt::Stream stream, Arena arena, const Tridiagonals<T>& matrices,
                     Subset subset, T* values, T* vectors) {
  const int n = matrices.n;
  int leaves = 2;
  while (leaves * kMaxLeaf < n) leaves *= 2;
  const int leaf = ceil_div(n, leaves), padded = leaves * leaf;
  const int64_t batch = matrices.batch, rows = batch * padded;
  Merges<T, Form::kSquares> level = {matrices,
                                     padded,
                                     leaf,
                                     arena.take<T>(rows),
                                     arena.take<SecularEquation<T>>(batch * leaves / 2),
                                     arena.take<Fate<T>>(rows),
                                     arena.take<Pole<T>>(rows),
                                     arena.take<Pole<T>>(rows),
                                     arena.take<Root<T, Form::kSquares>>(rows),
                                     arena.take<T>(rows),
                                     arena.take<int>(rows)};
  // With its padding, the last factor has rows that the product can read in whole chunks.
  const Subset last = {subset.first, subset.count == n ? padded : subset.count};
  T* factors = arena.take<T>(rows * std::max(last.count, padded / 2));
  // The levels' eigenvectors alternate between two arrays. A whole result can be the smaller one.
  T* halves = arena.take<T>(rows * padded / 2);
  T* merged = subset.count == n ? vectors : arena.take<T>(rows * padded / 4);
  if (arena.only_measures()) return;

  for (int size = padded / 2; size > leaf; size /= 2) std::swap(halves, merged);
  solve_leaves<Form>(stream, level, halves);
  for (level.size = 2 * leaf; level.size < padded; level.size *= 2) {
    solve_merges(stream, level, halves, {0, level.size}, factors);
    const int size = level.size, half = size / 2;
    const int64_t count = rows / half;
    multiply_bounded<ProductForm::kPlain, T>(stream, {halves, count, half, half},
                                             {factors, count, half, size},
                                             {merged, count, half, size});
    std::swap(halves, merged);
  }
  solve_merges(stream, level, halves, last, factors);
  const int half = padded / 2, count = subset.count;
  const Stack<T> left = {halves, batch, padded, half}, right = {factors, batch, padded, last.count};
  const Stack<T> result = {vectors, batch, n, count};
  for (const int top : {0, half}) {
    const int live = std::min(half, n - top);
    multiply_bounded<ProductForm::kPlain, T>(stream, left.part(top, 0, live, half),
                                             right.part(top, 0, half, count),
                                             result.part(top, 0, live, count));
  }
  launch_threads(pick_values_kernel<Form, T>, batch * count, stream, level, subset, values);
}

}  // namespace jaxsolve
