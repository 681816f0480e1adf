// One level of divide and conquer: for every pair of halves, the eigenproblem of D + rho z z^T.
//
// Its eigenvectors are written as one dense matrix, with the sorting and the rotations of deflation
// folded in. So every merge of a level is a product of the same shape, whatever deflates.
//
// With `kSquares` the rows are those of a bidiagonal B, the matrix is B^T B, and the values are the
// roots of its eigenvalues. z is then from the row of B that has an entry in each half.
#pragma once

#include "device/flat_grid.h"
#include "eigh/secular.h"
#include "eigh/stages.h"

namespace jaxsolve {

// What deflation did with an entry of z. Entries that it rotates into one pole make a chain.
template <typename T>
struct alignas(16) Fate {
  T cosine, sine;  // (0, 1) for a negligible entry, and (1, 0) for the start of a chain
  int row;
  int slot;  // of the eigenvalue that it set free; at the start of a chain, ~(that chain's pole)
};

// Poles and roots are scaled by 2^exponent.
template <typename T>
struct SecularEquation {
  T rho;
  int poles, exponent;
};

// Matrices are padded to the order `padded`, so that each level has one size of node. Unless it
// says otherwise, an array has an entry for each row of each node. A *slot* is an eigenvalue's
// place before sorting: first come the roots, then those that deflated.
template <typename T, bool kSquares>
struct Merges {
  Tridiagonals<T> matrices;
  int padded, size;
  T* values;                      // ascending within each half, and afterwards within the node
  SecularEquation<T>* equations;  // one for each node
  Fate<T>* fates;
  Pole<T>*poles, *exact_poles;  // the latter have the weights for which the roots are exact
  Root<T, kSquares>* roots;
  T* values_by_slot;
  int* sorted_slots;

  constexpr int64_t rows() const { return matrices.batch * padded; }
};

template <typename T>
struct Node {
  int64_t index, start, member;  // `start` is its place in the arrays
  int first_row, live;           // rows from `live` on are padding

  template <bool kSquares>
  JAXSOLVE_INLINE Node(const Merges<T, kSquares>& level, int64_t node)
      : index(node), start(node * level.size), member(start / level.padded) {
    first_row = start - member * level.padded;
    live = std::clamp(level.matrices.n - first_row, 0, level.size);
  }
};

template <typename T>
constexpr int64_t deflation_shared_bytes(int size) {
  return size * (sizeof(Pole<T>) + sizeof(int));
}

// Drops negligible weights, and rotates each pole that is too close to the next into that one.
template <typename T, bool kSquares>
JAXSOLVE_INLINE int deflate(const Merges<T, kSquares>& level, const Node<T>& node,
                            const Pole<T>* sorted, const int* rows, T strength, T tolerance) {
  int poles = 0, slot = node.live;
  Pole<T> last = {};
  for (int i = 0; i < node.live; ++i) {
    const Pole<T> next = sorted[i];
    const T gap = next.position - last.position;
    const T square = std::fma(last.weight, last.weight, next.weight * next.weight);
    Fate<T> fate = {1, 0, rows[i], ~poles};
    if (strength * std::fabs(next.weight) <= tolerance) {
      fate = {0, 1, fate.row, --slot};
      level.values_by_slot[node.start + slot] = next.position;
    } else if (poles > 0 && std::fabs(gap * last.weight * next.weight) <= tolerance * square) {
      const T inverse = reciprocal_sqrt(square);
      fate = {next.weight * inverse, -last.weight * inverse, fate.row, --slot};
      const T move = fate.sine * fate.sine * gap;
      level.values_by_slot[node.start + slot] = last.position + move;
      last = {std::fmax(next.position - move, last.position), square * inverse};
    } else {
      if (poles > 0) level.poles[node.start + poles - 1] = last;
      last = next;
      ++poles;
    }
    level.fates[node.start + i] = fate;
  }
  if (poles > 0) level.poles[node.start + poles - 1] = last;
  return poles;
}

// A block takes a node. `halves` holds their eigenvectors.
template <typename T, bool kSquares>
__global__ void deflate_kernel(Merges<T, kSquares> level, const T* halves, int threads) {
  const Node<T> node(level, simt::block());
  const int half = level.size / 2, left_live = std::min(node.live, half);
  Pole<T>* sorted = simt::dynamic_shared<Pole<T>>();
  int* rows = reinterpret_cast<int*>(sorted + level.size);
  const T* values = level.values + node.start;

  T left = 0, right = 0, largest = 0;  // the first two tie the halves together
  if (node.live > 0) largest = std::fmax(-values[0], values[left_live - 1]);
  if (node.live > half) {
    const auto* row =
        level.matrices.rows + (node.member * level.matrices.n + node.first_row + half);
    right = row->coupling;
    left = kSquares ? row[-1].diagonal : std::fabs(right);
    largest = std::fmax(largest, std::fmax(-values[half], values[node.live - 1]));
  }
  const T strength = std::fmax(std::fabs(left), std::fabs(right));
  if (strength > 0) left /= strength, right /= strength;
  largest = std::fmax(largest, strength);
  // Distances between squares go down to eps^4, and their products must not underflow.
  constexpr int kLift = kSquares ? Limits<T>::digits / 2 : 0;
  const int exponent = largest > 0 ? kLift - std::ilogb(largest) : 0;
  const PowerOfTwo<T> scale(exponent);

  // z is the last row of the first half's eigenvectors and then, next in memory, the other's first.
  const T* z = halves + (node.start + half - 1) * half;
  for (int row = simt::thread(); row < node.live; row += threads) {
    const bool in_left = row < half;
    const T value = values[row];
    int low = in_left ? left_live : 0, high = in_left ? node.live : half;
    while (low < high) {
      const int middle = (low + high) / 2;
      const bool comes_before = in_left ? values[middle] < value : values[middle] <= value;
      (comes_before ? low : high) = middle + comes_before;
    }
    const int place = row + low - left_live;
    // NaN from a half that has failed would leave the eigenvalues, and so the indices, unordered.
    const bool is_sound = std::fabs(z[row]) <= 2;
    if (!is_sound) level.matrices.status[node.member] = kNotConverged;
    const T weight = is_sound ? z[row] : 0;
    sorted[place] = {scale.times(value), weight * (in_left ? left : right)};
    rows[place] = row;
  }
  simt::sync_block();
  if (simt::thread() != 0) return;
  const T scaled = scale.times(strength);
  const T tolerance = Limits<T>::epsilon() * scale.times(largest);
  level.equations[node.index] = {kSquares ? scaled * scaled : scaled,
                                 deflate(level, node, sorted, rows, scaled, tolerance), exponent};
}

// In the remaining kernels a thread takes a slot, or a column.
template <typename T, bool kSquares>
__global__ void roots_kernel(Merges<T, kSquares> level) {
  const int64_t place = thread_in_grid();
  if (place >= level.rows()) return;
  const Node<T> node(level, place / level.size);
  const SecularEquation<T> equation = level.equations[node.index];
  const int slot = place - node.start;
  if (slot >= equation.poles) return;
  Root<T, kSquares> root;
  if (!find_root(level.poles + node.start, equation.poles, equation.rho, slot, root)) {
    level.matrices.status[node.member] = kNotConverged;
  }
  level.roots[place] = root;
  level.values_by_slot[place] = root.position();
}

// Sorts the eigenvalues. Finds the weights by Loewner's formula, up to a common factor, which makes
// the eigenvectors orthogonal however close the roots are (Gu and Eisenstat).
template <typename T, bool kSquares>
__global__ void weights_kernel(Merges<T, kSquares> level) {
  const int64_t place = thread_in_grid();
  if (place >= level.rows()) return;
  const Node<T> node(level, place / level.size);
  const SecularEquation<T> equation = level.equations[node.index];
  const int slot = place - node.start;
  if (slot >= node.live) return;

  const T* values = level.values_by_slot + node.start;
  const T value = values[slot];
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < node.live; ++other) {
    rank += other < slot ? values[other] <= value : values[other] < value;
  }
  level.values[node.start + rank] = PowerOfTwo<T>(-equation.exponent).times(value);
  level.sorted_slots[node.start + rank] = slot;
  if (slot >= equation.poles) return;

  const Pole<T>* poles = level.poles + node.start;
  const Root<T, kSquares>* roots = level.roots + node.start;
  const Pole<T> pole = poles[slot];
  T product = 1;
#pragma unroll 8
  for (int other = 0; other < equation.poles; ++other) {
    const T ratio = unbiased_quotient(roots[other].distance_to(pole.position),
                                      distance<kSquares>(poles[other].position, pole.position));
    product *= other == slot ? T(1) : ratio;
  }
  const T weight = std::sqrt(-product * roots[slot].distance_to(pole.position));
  level.exact_poles[place] = {pole.position, std::copysign(weight, pole.weight)};
}

// Writes some columns of size x size matrices. A column undoes the rotations from the last one
// back.
template <typename T, bool kSquares>
__global__ void vectors_kernel(Merges<T, kSquares> level, Subset columns, T* vectors) {
  const int64_t index = thread_in_grid() / columns.count;
  if (index * level.size >= level.rows()) return;
  const Node<T> node(level, index);
  const int count = level.equations[node.index].poles;
  const int place = thread_in_grid() - index * columns.count, column = columns.first + place;
  const int slot = column < node.live ? level.sorted_slots[node.start + column] : level.size;
  const Pole<T>* poles = level.exact_poles + node.start;

  Root<T, kSquares> root = {0, -8};  // below every pole, for a column that is no root's
  T inverse_norm = 0;
  if (slot < count) {
    root = level.roots[node.start + slot];
    T square = 0;
    // In groups, so that the few large terms do not swallow the many small ones singly.
    constexpr int kGroup = 16;
    for (int first = 0; first < count; first += kGroup) {
      PoleSum<T> group;
#pragma unroll
      for (int i = first; i < first + kGroup; ++i) {
        if (i < count) group.add(poles[i], root);
      }
      square += group.slope;
    }
    inverse_norm = reciprocal_sqrt(square);
    if (!(inverse_norm > 0 && square > 0)) level.matrices.status[node.member] = kNotConverged;
  }
  const auto component = [&](int index) {
    const Pole<T> pole = poles[std::max(index, 0)];
    return pole.weight * simt::normal_reciprocal(root.distance_to(pole.position)) * inverse_norm;
  };

  T* output = vectors + node.start * columns.count + place;
  T chain = count > 0 ? component(count - 1) : 0;
  constexpr int kAtOnce = 4;  // loads go before stores, since the compiler may not move them there
  for (int last = node.live - 1; last >= 0; last -= kAtOnce) {
    Fate<T> fates[kAtOnce];
    T earlier_chains[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) fates[i] = level.fates[node.start + std::max(last - i, 0)];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      earlier_chains[i] = count > 0 ? component(~fates[i].slot - 1) : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Fate<T> fate = fates[i];
      const T freed = fate.slot == slot ? 1 : 0;
      if (i <= last)
        output[fate.row * columns.count] = std::fma(fate.sine, freed, fate.cosine * chain);
      const T rotated = fate.cosine == 0 ? chain : std::fma(fate.cosine, freed, -fate.sine * chain);
      chain = fate.slot < 0 ? earlier_chains[i] : rotated;
    }
  }
  for (int row = node.live; row < level.size; ++row) output[row * columns.count] = 0;
}

// Updates `level.values`, and writes what the halves' eigenvectors must be multiplied by.
template <typename T, bool kSquares>
void solve_merges(simt::Stream stream, const Merges<T, kSquares>& level, const T* halves,
                  Subset columns, T* vectors) {
  const int threads = std::clamp(level.size / 128 * kWarpSize, kWarpSize, 512);
  const simt::Shape shape = {level.rows() / level.size, threads,
                             deflation_shared_bytes<T>(level.size)};
  simt::launch(deflate_kernel<T, kSquares>, shape, stream, level, halves, threads);
  launch_threads(roots_kernel<T, kSquares>, level.rows(), stream, level);
  launch_threads(weights_kernel<T, kSquares>, level.rows(), stream, level);
  launch_threads(vectors_kernel<T, kSquares>, level.rows() / level.size * columns.count, stream,
                 level, columns, vectors);
}

}  // namespace jaxsolve
