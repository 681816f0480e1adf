// Cholesky factorisation in one launch. A block takes a tile of U: it reads and tests its part of
// A, subtracts the products of the tiles above as they become ready, and factors or substitutes.
// So later rows are brought up to date while the diagonal is being factored.
#include "cholesky/chip.h"
#include "cholesky/cholesky.h"
#include "cholesky/grid.h"
#include "cholesky/masks.h"
#include "common/tiled_symmetry.h"
#include "device/scaling.h"
#include "device/staged_product.h"

namespace jaxsolve {
namespace {

template <typename T>
using Product = StagedProduct<T, Reading::kAdjoint, 2, 2>;

constexpr int kSide = Product<float>::kRows, kThreads = Product<float>::kThreads;

template <typename T>
using Grid = CholeskyGrid<T, kSide, 8, /*kHasSides=*/false>;

// Otherwise a tile and a triangle would not both fit in the smallest shared memory.
template <typename T>
constexpr bool kSubstitutesOnChip = sizeof(T) < 16;

struct Findings {
  unsigned is_not_finite, failed_pivot;
};

template <typename T>
struct Job {
  Stack<const T> a;
  CholeskyForm form;
  SquareFactors<T> factors;
  int tiles;  // along a side
  bool in_pairs, on_tensor_cores;
  TileAsymmetry<Real<T>>* asymmetries;
  // These start as zeros.
  unsigned* next_ticket;
  unsigned* finished;  // (batch, tiles): how many tiles of each column are
  Findings* findings;

  constexpr int64_t tiles_above(int row) const { return int64_t{row} * (2 * tiles - row + 1) / 2; }
};

// Tickets go out row by row over the whole batch, the diagonal first. A block thus waits only for
// blocks that have started. One large matrix goes by pairs of rows, which share what they read.
struct Place {
  unsigned member;
  int row, column;

  template <typename T>
  static JAXSOLVE_INLINE Place of_ticket(const Job<T>& job, unsigned ticket) {
    const unsigned batch = job.a.count, of_member = ticket / batch;
    int row = 0;
    for (int step = 1 << simt::highest_bit(job.tiles); step > 0; step /= 2) {
      if (row + step < job.tiles && job.tiles_above(row + step) <= of_member) row += step;
    }
    const unsigned index = ticket - job.tiles_above(row) * batch, beside = job.tiles - row - 1;
    if (job.in_pairs) {
      const int first = row - row % 2, place = ticket - job.tiles_above(first) + 1;
      return {0, first + (place > 1 && place % 2), first + place / 2};
    }
    if (index < batch) return {index, row, row};
    return {(index - batch) / beside, row, row + 1 + int((index - batch) % beside)};
  }
};

template <typename T>
struct Notes {
  Place place;
  unsigned ready[2];           // the finished tiles in the columns of the two factors
  Real<T> weights[2 * kSide];  // of the tile's rows, and of its columns
  SymmetryPartials<Real<T>> partials;
};

template <typename T>
struct Storage {
  using Stages = typename Product<T>::Stages;

  Notes<T>* notes;
  SharedLayout for_stages;  // which share their place with the rest
  Stages* stages;
  Chip<T> chip;
  Divisor<Real<T>>* diagonal;  // real, and so quicker than the chip's
  SharedLayout for_grid;       // which shares its place with `beside`
  typename Grid<T>::Storage* grid;
  Tile<T> beside;

  constexpr explicit Storage(SharedLayout& layout)
      : notes(layout.take<Notes<T>>(1)),
        for_stages(layout),
        stages(for_stages.take<Stages>(1)),
        chip(layout, kSide),
        diagonal(layout.take<Divisor<Real<T>>>(kSide)),
        for_grid(layout),
        grid(for_grid.take<typename Grid<T>::Storage>(1)),
        beside(layout.take_tile<T>(kSubstitutesOnChip<T> ? kSide : 0, kSide)) {}
};

template <typename T>
class TileWork {
 public:
  JAXSOLVE_INLINE TileWork(const Job<T>& job, const Storage<T>& storage, Place place)
      : job_(job), storage_(storage), notes_(*storage.notes), place_(place) {}

  JAXSOLVE_INLINE void run() const {
    SquareSums<T> sums;
    load(sums);
    subtract_above(sums);
    is_diagonal() ? factor(sums) : substitute(sums);
    simt::sync_block();
    if (simt::thread() == 0) simt::publish(finished(place_.column), place_.row + 1);
    if (!is_diagonal() && job_.form.upper) {
      SquareSums<T>().store(u().from(start() + Product<T>::top(), top() + Product<T>::start()));
    }
    if (place_.row + 1 == job_.tiles) conclude();
  }

 private:
  using R = Real<T>;

  JAXSOLVE_INLINE int n() const { return job_.a.rows; }
  JAXSOLVE_INLINE int top() const { return place_.row * kSide; }
  JAXSOLVE_INLINE int start() const { return place_.column * kSide; }
  JAXSOLVE_INLINE int width() const { return std::min(+kSide, n() - start()); }
  JAXSOLVE_INLINE bool is_diagonal() const { return place_.row == place_.column; }
  JAXSOLVE_INLINE Corner<T> u() const { return corner_of(job_.factors.triangles, place_.member); }
  JAXSOLVE_INLINE Findings& findings() const { return job_.findings[place_.member]; }

  JAXSOLVE_INLINE unsigned* finished(int column) const {
    return job_.finished + int64_t{place_.member} * job_.tiles + column;
  }

  JAXSOLVE_INLINE TileAsymmetry<R>* asymmetries() const {
    return job_.asymmetries + place_.member * job_.tiles_above(job_.tiles);
  }

  JAXSOLVE_INLINE bool has_square() const {
    const int i = top() + Product<T>::top(), j = start() + Product<T>::start();
    return i <= j && j < n();
  }

  // The Hermitian matrix that the form reads, with zeros below its diagonal.
  JAXSOLVE_INLINE void load(SquareSums<T>& sums) const {
    const Corner<const T> a = corner_of(job_.a, place_.member);
    const int i = top() + Product<T>::top(), j = start() + Product<T>::start();
    const Triangle triangle = job_.form.triangle;
    const int own = simt::thread();
    const int k = std::min((own < kSide ? top() : start() - kSide) + own, n() - 1);
    const T on_diagonal = *a.from(k, k).data;
    SquareSums<T> images;
    if (has_square() && triangle != Triangle::kLower) sums.load(a.from(i, j));
    if (has_square() && triangle != Triangle::kUpper) images.load_adjoint(a.from(j, i));
    notes_.weights[own] = diagonal_weight(on_diagonal);
    look_for_rows();
    prefetch();
    if (triangle == Triangle::kLower) sums = images;
    if (triangle == Triangle::kBoth) {
      const Asymmetry<R> found = over_block(
          has_square() ? take_means(sums, images, j - i) : Asymmetry<R>{}, notes_.partials.found);
      if (own == 0)
        asymmetries()[job_.tiles_above(place_.row) + place_.column - place_.row] = {found, 1};
    }
    if (i == j) {
      sums.for_each([&](int row, int column, T& entry) {
        if (row > column) entry = T(0);
        if (row == column && job_.form.masks) make_finite(entry);
      });
    }
    FinitenessProbe<T> probe;
    sums.for_each([&](int, int, T entry) { probe.see(entry); });
    if (probe.tripped()) findings().is_not_finite = 1;
  }

  // What the first products and the substitution will read.
  JAXSOLVE_INLINE void prefetch() const {
    const int i = simt::thread() % kSide, j = simt::thread() / kSide * (kSide / 2);
    if (notes_.ready[0] > unsigned(place_.row)) simt::prefetch(u().from(top() + i, top() + j).data);
    if (notes_.ready[1] > 0 && j < width()) simt::prefetch(u().from(i, start() + j).data);
  }

  // As `Asymmetry::see` for each entry, in a third of the instructions. The square lies `offset`
  // columns right of the diagonal, and one on the diagonal has each pair twice.
  JAXSOLVE_INLINE Asymmetry<R> take_means(SquareSums<T>& sums, const SquareSums<T>& images,
                                          int offset) const {
    const R *of_rows = notes_.weights + Product<T>::top(),
            *of_columns = notes_.weights + kSide + Product<T>::start();
    Asymmetry<R> found;
    Bits<T> above = 0, below = 0;
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const int row = sums.row(e / 8), column = sums.column(e % 8);
      T& entry = sums.entries[e / 8][e % 8];
      const T image = images.entries[e / 8][e % 8], middle = mean(entry, image);
      const R weight = of_rows[row] * of_columns[column];
      const R part = norm_squared(middle * weight), skew = norm_squared((entry - middle) * weight);
      found = found.joined({part, skew, part, skew});
      if (row < column + offset) above |= size_bits(entry), below |= size_bits(image);
      entry = middle;
    }
    const R count = offset == 0 ? 1 : 2;
    return {found.largest, found.largest_skew, count * found.sum, count * found.sum_skew,
            (above != 0) | (below != 0) << 1};
  }

  // Returns once so many tiles are finished in the columns of the left and the right factor.
  JAXSOLVE_INLINE void look_for_rows(unsigned of_left = 0, unsigned of_right = 0) const {
    if (const int side = simt::thread(); side < 2) {
      const unsigned* count = finished(side == 0 ? place_.row : place_.column);
      unsigned ready;
      while ((ready = simt::observe(count)) < (side == 0 ? of_left : of_right))
        simt::let_others_run();
      notes_.ready[side] = ready;
    }
    simt::sync_block();
  }

  JAXSOLVE_INLINE void await_rows(unsigned of_left, unsigned of_right) const {
    if (notes_.ready[0] >= of_left && notes_.ready[1] >= of_right) return;
    simt::sync_block();
    look_for_rows(of_left, of_right);
  }

  // Unless the sums are wider, the terms are added up on their own. Each would otherwise be rounded
  // to the size of A, and equal entries all alike, which can hide a singular matrix.
  JAXSOLVE_INLINE void subtract_above(SquareSums<T>& sums) const {
    if (place_.row == 0) return;
    const bool is_apart = sizeof(R) == 8 || !job_.on_tensor_cores;
    const Corner<T> aside = square_in(u().from(top(), start()));
    if (is_apart) sums.store(aside), sums = {};
    Product<T>::update(
        sums, *storage_.stages, job_.on_tensor_cores, !has_square(), [&](auto subtract) {
#pragma unroll 1
          for (int done = 0; done < place_.row;) {
            await_rows(done + 1, done + 1);
            const int ready = std::min<int>(std::min(notes_.ready[0], notes_.ready[1]), place_.row);
            if (is_apart && ready == place_.row) prefetch_square(aside);
            Corner<const T> above = u().from(done * kSide, 0);
            above.rows = (ready - done) * kSide;
            subtract(above.from(0, top()), above.from(0, start()));
            done = ready;
          }
        });
    if (is_apart) sums.add(aside);
  }

  static JAXSOLVE_INLINE void prefetch_square(Corner<const T> square) {
#pragma unroll
    for (int j = 0; j < kSquareSide; j += 128 / sizeof(T)) {
      if (warp_lane() < square.rows && j < square.columns)
        simt::prefetch(square.from(warp_lane(), j).data);
    }
  }

  template <typename Whole>
  static JAXSOLVE_INLINE Whole square_in(Whole tile) {
    return tile.from(Product<T>::top(), Product<T>::start());
  }

  JAXSOLVE_INLINE void factor(SquareSums<T>& sums) const {
    sums.store_whole(square_in(storage_.chip.tile));
    simt::sync_block();
    int pivot;
    // The grid is faster only for complex128.
    if constexpr (sizeof(T) < 16) {
      pivot = factor_on_chip();
    } else {
      pivot = factor_by_grid();
    }
    if (simt::thread() == 0 && pivot != 0 && findings().failed_pivot == 0)
      findings().failed_pivot = top() + pivot;
  }

  // These two return the failing pivot in the first thread.
  JAXSOLVE_INLINE int factor_on_chip() const {
    Chip<T> chip = storage_.chip;
    chip.n = width();
    int pivot;
    ChipCholesky<T>(chip).factor(Triangle::kUpper, pivot);
    store_triangles(chip, job_.factors.triangles.part(top(), top(), chip.n, chip.n), place_.member,
                    Part::kUpper);
    return pivot;
  }

  JAXSOLVE_INLINE int factor_by_grid() const {
    if (simt::thread() >= Grid<T>::kThreads) return Grid<T>::stand_by(width()), 0;
    Grid<T> grid(*storage_.grid, width());
#pragma unroll
    for (int p = 0; p < grid.kSlots; ++p) {
      const int i = grid.row(p) + width() - kSide;
#pragma unroll
      for (int q = p; q < grid.kSlots; ++q) {
        const int j = grid.column(q) + width() - kSide;
        grid.entries[p][q] = i >= 0 && j >= i ? storage_.chip.tile.at(i, j) : T(0);
      }
    }
    grid.factor(u().from(top(), top()), /*upper=*/true);
    return grid.template failed_pivot<Team<kWarpSize>>();
  }

  JAXSOLVE_INLINE void substitute(SquareSums<T>& sums) const {
    const Chip<T>& chip = storage_.chip;
    const Corner<T> result = u().from(top(), start());
    kSubstitutesOnChip<T> ? sums.store_whole(square_in(storage_.beside))
                          : sums.store(square_in(result));
    await_rows(place_.row + 1, 0);
    stage<T>(chip.tile, job_.factors.triangles.part(top(), top(), kSide, kSide), place_.member);
    await_tiles();
    if (const int i = simt::thread(); i < kSide)
      storage_.diagonal[i] = Divisor<R>(real(chip.tile.at(i, i)));
    simt::sync_block();
    const int j = simt::thread(), start = j - warp_lane();
    if (start >= width()) return;
    const Tile<T> x = kSubstitutesOnChip<T> ? storage_.beside : Tile<T>{result.data, n()};
    const Column<T> column = {result.data + j, n(), j < width() ? kSide : 0};
#pragma unroll 1
    for (const int first : Steps<>{0, kSide}) {
      T values[kStep];
      kSubstitutesOnChip<T> ? load_step(values, TileColumn<T>{x, j}, first)
                            : load_step(values, column, first);
      if (sizeof(R) == 4 && !job_.on_tensor_cores) {
        subtract_earlier<T>(values, chip.tile, {x, j}, first);
      } else {
        subtract_earlier_by_warp(values, chip.tile, x.from(0, start), width() - start, first);
      }
      divide_by_block(values, chip.tile, storage_.diagonal, first);
      if (kSubstitutesOnChip<T>) store_step(values, TileColumn<T>{x, j}, first);
      store_step(values, column, first);
    }
  }

  // By the last tile's block, which has waited for all the others.
  JAXSOLVE_INLINE void conclude() const {
    const bool is_hermitian =
        job_.form.triangle != Triangle::kBoth ||
        are_tiles_hermitian(asymmetries(), job_.tiles_above(job_.tiles), notes_.partials);
    if (simt::thread() > 0) return;
    const Findings found = findings();
    job_.factors.status[place_.member] = found.is_not_finite ? kNotFinite
                                         : !is_hermitian     ? kNotHermitian
                                         : found.failed_pivot != 0
                                             ? at_pivot(kNotPositiveDefinite, found.failed_pivot)
                                             : kOk;
  }

  const Job<T>& job_;
  const Storage<T>& storage_;
  Notes<T>& notes_;
  const Place place_;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4   ? 4
                                            : !kIsComplex<T> ? 3
                                                             : 2)
    tile_kernel(const __grid_constant__ Job<T> job) {
  const auto storage = SharedLayout::place<Storage<T>>();
  if (simt::thread() == 0)
    storage.notes->place = Place::of_ticket(job, simt::take_ticket(job.next_ticket));
  simt::sync_block();
  TileWork<T>(job, storage, storage.notes->place).run();
}

}  // namespace

template <typename T>
void factor_by_tiles(simt::Stream stream, const Workspace& workspace, Stack<const T> a,
                     CholeskyForm form, SquareFactors<T> factors) {
  const int tiles = ceil_div(a.rows, kSide);
  const int64_t blocks = a.count * tiles * (tiles + 1) / 2, counters = 1 + a.count * (tiles + 2);
  unsigned* zeros = workspace.take<unsigned>(counters);
  simt::fill_bytes(stream, zeros, 0, counters * sizeof(unsigned));
  const Job<T> job = {a,
                      form,
                      factors,
                      tiles,
                      a.count == 1 && 2 * tiles >= simt::current_device().multiprocessors,
                      uses_tensor_cores<T>(),
                      workspace.take<TileAsymmetry<Real<T>>>(blocks),
                      zeros,
                      zeros + 1,
                      reinterpret_cast<Findings*>(zeros + 1 + a.count * tiles)};
  simt::launch(tile_kernel<T>, {blocks, kThreads, SharedLayout::bytes<Storage<T>>()}, stream, job);
}

#define INSTANTIATE(T)                                                                        \
  template void factor_by_tiles(simt::Stream, const Workspace&, Stack<const T>, CholeskyForm, \
                                SquareFactors<T>);
JAXSOLVE_FOR_EACH_SCALAR(INSTANTIATE)

}  // namespace jaxsolve
