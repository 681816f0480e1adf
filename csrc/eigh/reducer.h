// Householder reduction from the last row up, in one launch, by one or more blocks for each matrix.
//
// As in LAPACK's latrd, the tiles are only read during a panel of steps, and the true matrix is
// B = A - V W^H - W V^H. Blocks share the product with A; each repeats the rest, to the same bits.
//
// Column k of B is (z, head) above its diagonal, and its reflector is v = (c z, 1). So B v is c B z
// plus column k - 1, and the product can start before the norm of z, and with it c, is known.
#pragma once

#include "eigh/partial_sums.h"
#include "eigh/stages.h"
#include "eigh/warp_share.h"

namespace jaxsolve {

using Warp = Team<kWarpSize>;

template <typename T>
struct Reduction {
  SquareTile<T>* tiles;
  Real<T>* tile_sizes;  // the largest entry of each, or infinity if one is not finite
  T* mail;              // these two serve a member's blocks, if they are several
  unsigned* arrivals;
  Tridiagonals<Real<T>> result;
  Reflectors<T> reflectors;
  EighPlan plan;
  ReductionLayout layout;
};

// One block's part in the reduction of one member. A thread takes the same chunks of every vector.
template <typename T, int kWarpBits, bool kShared>
class Reducer {
 public:
  JAXSOLVE_INLINE Reducer(const Reduction<T>& job, int64_t member, int rank)
      : job_(job),
        member_(member),
        rank_(rank),
        blocks_(kShared ? job.plan.block_bits : 0),
        tiles_(job.tiles + member * count_tiles(job.result.n)),
        share_(tiles_, arrays(), job.layout, blocks_, rank),
        partial_sums_(
            job.mail + (kShared ? member * PartialSums<T>::size(job.result.n, job.plan) : 0),
            job.result.n, job.plan),
        scalars_(*simt::dynamic_shared<ReductionScalars<T>>()) {}

  JAXSOLVE_INLINE void run() {
    scale_into_range();
    start();
    for (int k = job_.result.n - 1, step = 0; k > 0; --k) {
      // Asked for early, so that it comes during the product.
      Chunk<T> first_of_column = {};
      if (has_chunks(k))
        first_of_column = stored_column(k - 1, std::min(simt::thread() * kSize, k - 1));
      find_coefficients(step, k);
      share_.multiply(k);
      sync();
      if constexpr (kShared) post_sums(step, k);
      apply_panel(step, k, first_of_column);
      sync();
      reflect(step, k);
      sync();
      if (++step == job_.plan.panel) {
        share_.subtract_pairs(k - 1, step);
        sync_matrix();
        if constexpr (kShared) partial_sums_.end_panel();
        step = 0;
      }
    }
  }

 private:
  using R = Real<T>;
  static constexpr int kSize = kChunkSize<T>, kThreads = kWarpSize << kWarpBits;
  static constexpr int kWarpRows = WorkerGrid(kWarpBits).rows(),
                       kWarpColumns = WorkerGrid(kWarpBits).columns();

  static JAXSOLVE_INLINE void sync() { kWarpBits == 0 ? simt::sync_warp() : simt::sync_block(); }

  JAXSOLVE_INLINE void sync_matrix() {
    if constexpr (!kShared) return sync();
    simt::sync_blocks(job_.arrivals + member_, arrivals_ += blocks_.count());
  }

  static JAXSOLVE_INLINE T* arrays() {
    return reinterpret_cast<T*>(simt::dynamic_shared<ReductionScalars<T>>() + 1);
  }

  // The panel's vectors at entry i. z is number 0; v and w of step s are 2 s + 1 and 2 s + 2.
  struct Entries {
    T* first;
    JAXSOLVE_INLINE Chunk<T>& operator[](int vector) const {
      return *reinterpret_cast<Chunk<T>*>(first + vector * kTile);
    }
  };
  JAXSOLVE_INLINE Entries panel_at(unsigned i) const {
    return {arrays() + i / kTile * job_.layout.panel_stride + i % kTile};
  }

  // Up to a whole number of tiles.
  template <typename Visit>
  static JAXSOLVE_INLINE void for_each_chunk(int length, Visit visit) {
    const int end = tiles_along(length) * kTile;
#pragma unroll 1
    for (int i = simt::thread() * kSize; i < end; i += kThreads * kSize) visit(i);
  }

  JAXSOLVE_INLINE Chunk<T> stored_column(unsigned k, unsigned i) const {
    Chunk<T> chunk = tiles_[tiles_before_row(k / kTile) + i / kTile].chunk_at(k % kTile, i % kTile);
#pragma unroll
    for (T& entry : chunk.values) entry = conj(entry);
    return chunk;
  }

  JAXSOLVE_INLINE TridiagonalRow<R>& result(int k) const {
    return job_.result.rows[member_ * job_.result.n + k];
  }

  JAXSOLVE_INLINE void scale_into_range() {
    const int tiles = count_tiles(job_.result.n);
    R largest = 0;
    for (int i = warp_lane(); i < tiles; i += kWarpSize) {
      largest = std::fmax(largest, job_.tile_sizes[member_ * tiles + i]);
    }
    largest = Warp::max(largest);
    const bool finite = largest <= Limits<T>::max();
    const int exponent = finite && largest > 0 ? kReducedExponent<R> - std::ilogb(largest) : 0;
    if (rank_ == 0 && simt::thread() == 0) {
      job_.result.exponents[member_] = exponent;
      job_.result.status[member_] = finite ? kOk : kNotFinite;
    }
    const PowerOfTwo<R> scale(exponent);
    share_.load(job_.result.n, [&](T entry) { return finite ? scale.times(entry) : T(0); });
    sync_matrix();
  }

  JAXSOLVE_INLINE void start() {
    const int last = job_.result.n - 1;
    for (int i = job_.layout.row_sums + simt::thread(); i < job_.layout.end; i += kThreads)
      arrays()[i] = 0;
    for_each_chunk(last + 1, [&](int i) { accept_column(last, i, stored_column(last, i)); });
    if (simt::thread() == 0 && rank_ == 0) {
      result(last).diagonal = real(stored_column(last, last)[last % kSize]);
      result(0).coupling = 0;
      scalars_.phase = job_.reflectors.store_phase(member_, last, T(1), T(1));
    }
    finish_reflector(0, 0, 0);
    for (int k = last + 1; k < job_.reflectors.length(); ++k) finish_reflector(k, 0, 0);
    sync();
  }

  // Takes a chunk of the column that is next to be reflected.
  JAXSOLVE_INLINE void accept_column(int k, int i, Chunk<T> column) const {
#pragma unroll
    for (int c = 0; c < kSize; ++c) {
      if (i + c == k - 1) scalars_.heads[k & 1] = column[c];
      if (i + c >= k - 1) column[c] = 0;
    }
    panel_at(i)[0] = column;
  }

  JAXSOLVE_INLINE bool stores_reflector(int k) const {
    return job_.reflectors.vectors != nullptr && rank_ == (k & (blocks_.count() - 1));
  }

  // The last threads write the zeros, since they are the most likely to be idle.
  JAXSOLVE_INLINE void finish_reflector(int k, int written, R scale) const {
    if (!stores_reflector(k)) return;
#pragma unroll 1
    for (int i = written + (kThreads - 1 - simt::thread()) * kSize; i < job_.reflectors.length();
         i += kThreads * kSize) {
      job_.reflectors.store(member_, k, i, Chunk<T>{});
    }
    if (simt::thread() == 0) job_.reflectors.store_scale(member_, k, scale);
  }

  // A team takes a pair. The warps with the fewest tiles, at the top right of their grid, go first.
  JAXSOLVE_INLINE void find_coefficients(int step, int k) const {
    constexpr int kLanes = std::min(kThreads / 8, kWarpSize);
    using Lanes = Team<kLanes>;
    constexpr uint64_t kTurns = kWarpBits == 4   ? 0x9cef'58bd'247a'0136
                                : kWarpBits == 3 ? 0x6745'2301
                                                 : 0x2301;
    const int turn = kWarpBits < 2 ? warp_ : kTurns >> 4 * warp_ & 15;
#pragma unroll 1
    for (int first = turn * Lanes::kPerWarp; first < step; first += kThreads / kLanes) {
      const int q = std::min(first + Lanes::index(), step - 1);
      Pack<T, 2> overlaps = {};
#pragma unroll 2
      for (int i = Lanes::lane() * kSize; i < k; i += kLanes * kSize) {
        const Entries panel = panel_at(i);
        const Chunk<T> z = panel[0], v = panel[2 * q + 1], w = panel[2 * q + 2];
#pragma unroll
        for (int c = 0; c < kSize; ++c) {
          overlaps[0] = multiply_add(conj(v[c]), z[c], overlaps[0]);
          overlaps[1] = multiply_add(conj(w[c]), z[c], overlaps[1]);
        }
      }
      const int side = Lanes::lane() / (kLanes / 2);
      const T entry = panel_at(k - 1).first[(2 * q + 1 + side) * kTile];
      const T overlap = Team<kLanes / 2>::sum(sum_and_scatter<kLanes / 2>(overlaps));
      if (Lanes::lane() % (kLanes / 2) == 0 && first + Lanes::index() < step) {
        scalars_.coefficients[q][side] = overlap;
        scalars_.coefficients[q][2 + side] = conj(entry);
      }
    }
  }

  // Adds up the warps' sums at entry i of the block's own, and clears them if they accumulate.
  template <int kParts, bool kClear>
  JAXSOLVE_INLINE Chunk<T> gather(int start, unsigned i, Chunk<T> total = {}) const {
    const Entries parts = {arrays() + start + i / kTile * (kParts * kTile) + i % kTile};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const Chunk<T> sum = parts[part];
#pragma unroll
      for (int c = 0; c < kSize; ++c) total[c] = total[c] + sum[c];
    }
#pragma unroll
    for (int part = 0; kClear && part < kParts; ++part) parts[part] = {};
    return total;
  }
  JAXSOLVE_INLINE Chunk<T> row_sum(int i) const {
    return gather<kWarpColumns, false>(job_.layout.row_sums, i);
  }
  JAXSOLVE_INLINE Chunk<T> add_column_sum(int i, Chunk<T> total) const {
    return gather<kWarpRows, true>(job_.layout.column_sums, i, total);
  }

  JAXSOLVE_INLINE void post_sums(int step, int k) const {
    const int row = blocks_.row_of(rank_), column = blocks_.column_of(rank_);
    const CyclicRange rows = {row, blocks_.row_bits}, columns = {column, blocks_.column_bits};
    const int of_rows = rows.count_below(tiles_along(k)) * kTile;
    const auto entry = [](CyclicRange tiles, unsigned i) {
      return ((i / kTile << tiles.bits) + tiles.first) * kTile + i % kTile;
    };
    for_each_chunk(of_rows + columns.count_below(tiles_along(k)) * kTile, [&](int i) {
      if (i < of_rows) return partial_sums_.post(step, column, entry(rows, i), row_sum(i));
      partial_sums_.post(step, blocks_.columns() + row, entry(columns, i - of_rows),
                         add_column_sum(i - of_rows, {}));
    });
    partial_sums_.relay(step, tiles_along(k) * kTile, job_.plan.block_bits, rank_);
  }

  JAXSOLVE_INLINE bool has_chunks(int k) const { return warp_ * (kWarpSize * kSize) < k; }

  // Leaves column k - 1 of B in place of v, and B z in place of w, and starts z^H z and z^H B z.
  JAXSOLVE_INLINE void apply_panel(int step, int k, Chunk<T> first_of_column) const {
    if (!has_chunks(k)) return;
    Pack<R, 2> sums = {};
    for_each_chunk(k, [&](int i) {
      const Entries panel = panel_at(i);
      Chunk<T> column = i < kThreads * kSize ? first_of_column : stored_column(k - 1, i),
               change = {};
#pragma unroll 2
      for (int q = 0; q < step; ++q) {
        const Pack<T, 4> factors = scalars_.coefficients[q];
        const Chunk<T> v = panel[2 * q + 1], w = panel[2 * q + 2];
#pragma unroll
        for (int c = 0; c < kSize; ++c) {
          change[c] = multiply_add(v[c], factors[1], multiply_add(w[c], factors[0], change[c]));
          column[c] = multiply_add(-v[c], factors[3], multiply_add(-w[c], factors[2], column[c]));
        }
      }
      const Chunk<T> z = panel[0];
      Chunk<T> product = kShared ? partial_sums_.sum(step, i) : add_column_sum(i, row_sum(i));
#pragma unroll
      for (int c = 0; c < kSize; ++c) {
        product[c] = product[c] - change[c];
        sums[0] = real(multiply_add(conj(z[c]), z[c], T(sums[0])));
        sums[1] = real(multiply_add(conj(z[c]), product[c], T(sums[1])));
        if (i + c == k - 1) {
          scalars_.last_product = product[c];
          scalars_.last_entry = column[c];
        }
      }
      panel[2 * step + 1] = column;
      panel[2 * step + 2] = product;
    });
    const R sum = Team<16>::sum(sum_and_scatter<16>(sums));
    if (warp_lane() % 16 == 0) scalars_.warp_sums[warp_lane() / 16][warp_] = sum;
  }

  // Finds v and w, such that H B H = B - v w^H - w v^H, and from them the next column.
  JAXSOLVE_INLINE void reflect(int step, int k) const {
    const int written = tiles_along(k) * kTile;
    if (!has_chunks(k)) return finish_reflector(k, written, 0);
    using Warps = Team<1 << kWarpBits>;
    const bool has_sums = Warps::lane() * (kWarpSize * kSize) < k;
    const R tail_square = Warps::sum(has_sums ? scalars_.warp_sums[0][Warps::lane()] : R(0));
    const R tail_form = Warps::sum(has_sums ? scalars_.warp_sums[1][Warps::lane()] : R(0));
    const T last_product = scalars_.last_product, last_entry = T(real(scalars_.last_entry));
    const HermitianReflector<T> h(scalars_.heads[k & 1], tail_square);
    const T last_image = multiply_add(h.tail_factor, last_product, last_entry);  // of B v
    const R form = real(multiply_add(multiply_add(conj(h.tail_factor), T(tail_form), last_product),
                                     h.tail_factor, last_image));
    const R correction = R(-0.5) * h.scale * h.scale * form;
    const T last_w = last_image * h.scale + T(correction);

    for_each_chunk(k, [&](int i) {
      const Entries panel = panel_at(i);
      Chunk<T> v = panel[0], column = panel[2 * step + 1], w = panel[2 * step + 2];
#pragma unroll
      for (int c = 0; c < kSize; ++c) {
        v[c] = i + c == k - 1 ? T(1) : v[c] * h.tail_factor;
        const T image = multiply_add(h.tail_factor, w[c], column[c]);
        w[c] = i + c < k ? image * h.scale + v[c] * correction : T(0);
        column[c] = column[c] - multiply_add(v[c], conj(last_w), w[c]);
      }
      panel[2 * step + 1] = v;
      panel[2 * step + 2] = w;
      accept_column(k - 1, i, column);
      if (stores_reflector(k) && i < job_.reflectors.length())
        job_.reflectors.store(member_, k, i, v);
    });
    if (simt::thread() == 0 && rank_ == 0) {
      result(k).coupling = h.image;
      result(k - 1).diagonal = real(last_entry) - 2 * real(last_w);
      if constexpr (kIsComplex<T>)
        scalars_.phase = job_.reflectors.store_phase(member_, k - 1, scalars_.phase, h.phase);
    }
    finish_reflector(k, written, h.scale);
  }

  const Reduction<T>& job_;
  const int64_t member_;
  const int rank_;  // among the member's blocks
  const WorkerGrid blocks_;
  SquareTile<T>* const tiles_;
  WarpShare<T, kWarpBits> share_;
  PartialSums<T> partial_sums_;
  ReductionScalars<T>& scalars_;
  const int warp_ = uniform_warp<kWarpBits>();
  unsigned arrivals_ = 0;
};

}  // namespace jaxsolve
