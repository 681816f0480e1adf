// Householder reduction to a bidiagonal matrix in one launch, by one or more blocks for each
// matrix.
//
// A step's reflector from the right takes x w from the matrix, and the one from the left c y, where
// x and c are columns, and w and y rows. Both are subtracted only as the next step finds its x. So
// a step reads the matrix twice and writes it once, and the blocks exchange one sum.
#pragma once

#include "device/block_totals.h"
#include "device/householder.h"
#include "device/scaling.h"
#include "svd/reduction_layout.h"
#include "svd/stages.h"

namespace jaxsolve {

template <typename T>
struct Bidiagonalization {
  Stack<const T> a;
  const Bits<T>* sizes;  // of each member's largest entry
  Chunk<T>* rows;        // those that are not on the chip
  Chunk<T>* mail;        // these two serve a member's blocks, if they are several
  unsigned* arrivals;
  Bidiagonals<Real<T>> result;
  ForVectors<T> kept;
  SvdPlan plan;
  RowShare share;

  constexpr int rows_in_memory() const { return share.most_rows - plan.rows_on_chip; }
  // Steps take turns at two sets of: each block's sums, their total, and the head row.
  constexpr int mail_set() const { return (plan.blocks + 2) * share.chunks; }
};

// One block's part in the reduction of one member.
template <typename T>
class Bidiagonalizer {
 public:
  JAXSOLVE_INLINE Bidiagonalizer(const Bidiagonalization<T>& job, int64_t member, int rank)
      : job_(job),
        member_(member),
        rank_(rank),
        count_((job.result.n - 1 - rank + job.plan.blocks) / job.plan.blocks),
        in_memory_(job.rows +
                   (member * job.plan.blocks + rank) * job.rows_in_memory() * job.share.chunks),
        chip_(SharedLayout::place<ReducerStorage<T>>(job.share, job.plan.rows_on_chip)) {}

  JAXSOLVE_INLINE void run() {
    load();
    T right_scale = T(0);
    R coupling = 0;
    // The block's rows from `first` on are the matrix's from k on.
    for (int k = 0, first = 0, owner = 0;; ++k) {
      simt::sync_block();
      update_rows(k, first, right_scale);
      simt::sync_block();
      const bool has_head = owner == rank_;
      first += has_head;
      if (++owner == job_.plan.blocks) owner = 0;
      sum_columns(k, first, has_head);
      simt::sync_block();
      const R diagonal = reflect_left(k, job_.plan.blocks > 1 ? exchange(k, has_head) : own_sums());
      if (has_head && simt::thread() == 0)
        job_.result.rows[member_ * job_.result.n + k] = {diagonal, coupling};
      if (k == job_.result.n - 1) break;
      simt::sync_block();
      const Householder<T> right = reflect_right(k, has_head);
      right_scale = right.scale;
      coupling = real(right.image);
    }
  }

 private:
  using R = Real<T>;
  static constexpr int kSize = kChunkSize<T>;

  // The parts of c^H A, and row k of A.
  struct Sums {
    const Chunk<T>*parts, *head_row;
    int count;
  };

  // The last rows stay on the chip, since they are needed longest.
  JAXSOLVE_INLINE Chunk<T>* row(int own) const {
    const int on_chip = own - job_.rows_in_memory();
    return on_chip >= 0 ? chip_.rows + on_chip * job_.share.chunks
                        : in_memory_ + own * job_.share.chunks;
  }

  template <typename Visit>
  JAXSOLVE_INLINE void for_each_chunk(int k, Visit visit) const {
#pragma unroll 1
    for (int j = unsigned(k) / kSize + simt::thread(); j < job_.share.chunks;
         j += job_.plan.threads)
      visit(j);
  }

  static JAXSOLVE_INLINE Householder<T> reflector(T head, R tail_square) {
    return {head, tail_square,
            tail_square + imag(head) * imag(head) >= WorkingRange<R>::kLeastSquare};
  }

  JAXSOLVE_INLINE void load() {
    const int n = job_.result.n;
    const R largest = from_bits(job_.sizes[member_]);
    const bool finite = largest <= Limits<R>::max();
    const int to_unit = finite && largest > 0 ? -std::ilogb(largest) : 0;
    if (rank_ == 0 && simt::thread() == 0) {
      job_.result.exponents[member_] = to_unit + kReducedExponent<R>;
      job_.result.status[member_] = finite ? kOk : kNotFinite;
    }
    const PowerOfTwo<R> scale(to_unit);
    const R lift = Binary<R>::power(kReducedExponent<R>);
    for (int own = warp_in_block(); own < count_; own += warps_in_block()) {
      const int i = own * job_.plan.blocks + rank_;
      const T* source = job_.a.row(member_, i);
      load_ahead(
          warp_lane(), job_.share.chunks * kSize, kWarpSize,
          [&](int j) { return j < n && finite ? source[j] : T(0); },
          [&](int j, T entry) {
            entry = scale.times(entry);
            row(own)[unsigned(j) / kSize][unsigned(j) % kSize] = entry * lift;
            if (job_.kept.unit.data != nullptr && j < n) job_.kept.unit.row(member_, i)[j] = entry;
          });
      if (warp_lane() == 0) chip_.factors[own] = {T(0), T(0)};
    }
    for_each_chunk(0, [&](int j) { chip_.w[j] = chip_.other_w[j] = chip_.y[j] = {}; });
  }

  // Subtracts the last step's terms, whose w is `other_w`, and finds this step's x and c.
  JAXSOLVE_INLINE void update_rows(int k, int first, T scale) const {
    constexpr int kRows = 2, kChunks = 2;
    const LaneGroup group = {job_.plan.row_lanes};
    const int lane_bits = simt::lowest_bit(group.lanes), chunks = job_.share.chunks;
    const int start = unsigned(k) / kSize + group.lane(), per_warp = kRows * kWarpSize >> lane_bits;
#pragma unroll 1
    for (int top = first + warp_in_block() * per_warp; top < count_;
         top += warps_in_block() * per_warp) {
      const int own = top + (warp_lane() >> lane_bits) * kRows;
      Chunk<T>* rows[kRows];
      RowFactors<T> old[kRows] = {};
      T sums[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        rows[r] = row(std::min(own + r, count_ - 1));
        if (own + r < count_) old[r] = chip_.factors[own + r];
      }
#pragma unroll 1
      for (int base = own < count_ ? start : chunks; base < chunks; base += kChunks * group.lanes) {
        Chunk<T> entries[kChunks][kRows] = {};
#pragma unroll
        for (int s = 0; s < kChunks; ++s) {
          const int j = base + s * group.lanes;
#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            if (j < chunks) entries[s][r] = rows[r][j];
          }
        }
#pragma unroll
        for (int s = 0; s < kChunks; ++s) {
          const int j = base + s * group.lanes;
          if (j >= chunks) break;
          const Chunk<T> old_w = chip_.other_w[j], y = chip_.y[j], w = chip_.w[j];
#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            Chunk<T>& chunk = entries[s][r];
#pragma unroll
            for (int c = 0; c < kSize; ++c) {
              chunk[c] = multiply_add(-old[r].c, y[c], multiply_add(-old[r].x, old_w[c], chunk[c]));
              sums[r] = multiply_add(chunk[c], conj(w[c]), sums[r]);
            }
            if (own + r < count_) rows[r][j] = chunk;
          }
        }
      }
#pragma unroll 1
      for (int distance = 1; distance < group.lanes; distance *= 2) {
#pragma unroll
        for (T& sum : sums) sum = sum + Team<kWarpSize>::broadcast(sum, warp_lane() ^ distance);
      }
      simt::sync_warp();
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if (group.lane() > 0 || own + r >= count_) continue;
        const T x = sums[r] * scale;
        chip_.factors[own + r] = {x, rows[r][start][unsigned(k) % kSize] - x};
      }
    }
  }

  // Sums c^H A over the rows below k. That starts with the square of c, to all its digits, since
  // its terms come out the same as c did. Leaves row k in `other_w`.
  JAXSOLVE_INLINE void sum_columns(int k, int first, bool has_head) const {
    const RowShare& share = job_.share;
    const int group = simt::thread() >> simt::lowest_bit(share.column_threads);
#pragma unroll 1
    for (int j = unsigned(k) / kSize + (simt::thread() & (share.column_threads - 1));
         j < share.chunks; j += share.column_threads) {
      const Chunk<T> w = chip_.w[j];
      const auto current = [&](Chunk<T> chunk, T x) {
#pragma unroll
        for (int c = 0; c < kSize; ++c) chunk[c] = multiply_add(-x, w[c], chunk[c]);
        return chunk;
      };
      Chunk<T> sum = {};
      int own = first + group;
      const auto add_rows = [&](const Chunk<T>* rows, int offset, int end) {
        const Chunk<T>* entry = rows + ((own - offset) * share.chunks + j);
#pragma unroll 4
        for (; own < end; own += share.row_groups, entry += share.row_groups * share.chunks) {
          const RowFactors<T> factors = chip_.factors[own];
          const Chunk<T> chunk = current(*entry, factors.x);
#pragma unroll
          for (int c = 0; c < kSize; ++c) sum[c] = multiply_add(conj(factors.c), chunk[c], sum[c]);
        }
      };
      add_rows(in_memory_, 0, std::min(count_, job_.rows_in_memory()));
      add_rows(chip_.rows, job_.rows_in_memory(), count_);
      chip_.column_sums[group * share.chunks + j] = sum;
      if (has_head && group == share.row_groups - 1) {
        chip_.other_w[j] = current(row(first - 1)[j], chip_.factors[first - 1].x);
      }
    }
  }

  JAXSOLVE_INLINE Sums own_sums() const {
    return {chip_.column_sums, chip_.other_w, job_.share.row_groups};
  }

  // Every block adds in the same order, and so gets the same bits.
  JAXSOLVE_INLINE Chunk<T> total(const Sums& sums, int j, int first = 0, int step = 1) const {
    Chunk<T> sum = {};
#pragma unroll 4
    for (int part = first; part < sums.count; part += step) {
      const Chunk<T> term = sums.parts[part * job_.share.chunks + j];
#pragma unroll
      for (int c = 0; c < kSize; ++c) sum[c] = sum[c] + term[c];
    }
    return sum;
  }

  JAXSOLVE_INLINE Sums exchange(int k, bool has_head) {
    constexpr int kMostParts = 8;  // for each block to read them all
    const int blocks = job_.plan.blocks, chunks = job_.share.chunks;
    Chunk<T>* parts = job_.mail + (2 * member_ + k % 2) * job_.mail_set();
    Chunk<T>*totals = parts + blocks * chunks, *head_row = totals + chunks;
    for_each_chunk(k, [&](int j) {
      parts[rank_ * chunks + j] = total(own_sums(), j);
      if (has_head) head_row[j] = chip_.other_w[j];
    });
    simt::sync_blocks(job_.arrivals + member_, arrivals_ += blocks);
    const Sums sums = {parts, head_row, blocks};
    if (blocks <= kMostParts) return sums;
    for (int j = unsigned(k) / kSize + warp_in_block() * blocks + rank_; j < chunks;
         j += warps_in_block() * blocks) {
      Chunk<T> sum = total(sums, j, warp_lane(), kWarpSize);
#pragma unroll
      for (int c = 0; c < kSize; ++c) sum[c] = Team<kWarpSize>::sum(sum[c]);
      if (warp_lane() == 0) totals[j] = sum;
    }
    simt::sync_blocks(job_.arrivals + member_, arrivals_ += blocks);
    return {totals, head_row, 1};
  }

  // Finds y, and returns the diagonal entry. The reflected row k takes the place of `other_w`.
  JAXSOLVE_INLINE R reflect_left(int k, const Sums& sums) const {
    const unsigned head_chunk = unsigned(k) / kSize, place = unsigned(k) % kSize;
    R square = 0;
#pragma unroll 4
    for (int part = 0; part < sums.count; ++part)
      square += real(sums.parts[part * job_.share.chunks + head_chunk][place]);
    const Householder<T> h = reflector(sums.head_row[head_chunk][place], square);
    R tail = 0;
    for_each_chunk(k, [&](int j) {
      Chunk<T> y = total(sums, j);
      const Chunk<T> head_row = sums.head_row[j];
#pragma unroll
      for (int c = 0; c < kSize; ++c) {
        const int column = j * kSize + c;
        const T change = conj(h.scale) * multiply_add(conj(h.tail_factor), y[c], head_row[c]);
        const T entry = head_row[c] - change;
        y[c] = column > k ? h.tail_factor * change : T(0);
        if (column == k + 1) *chip_.head = entry;
        if (column <= k + 1) continue;  // others may still be reading the head
        chip_.other_w[j][c] = entry;
        tail += norm_squared(entry);
      }
      chip_.y[j] = y;
    });
    tail = Team<kWarpSize>::sum(tail);
    if (warp_lane() == 0) chip_.warp_sums[warp_in_block()] = tail;
    return real(h.image);
  }

  // Turns that row into the next w.
  JAXSOLVE_INLINE Householder<T> reflect_right(int k, bool stores) {
    using Warps = Team<kMaxReducerThreads / kWarpSize>;
    const R tail =
        Warps::sum(Warps::lane() < warps_in_block() ? chip_.warp_sums[Warps::lane()] : R(0));
    const Householder<T> h = reflector(conj(*chip_.head), tail);
    const ForVectors<T>& kept = job_.kept;
    stores &= kept.taus != nullptr;
    for_each_chunk(k + 1, [&](int j) {
      Chunk<T> w = chip_.other_w[j];
#pragma unroll
      for (int c = 0; c < kSize; ++c) {
        const int column = j * kSize + c;
        w[c] = column > k + 1 ? w[c] * conj(h.tail_factor) : T(column == k + 1 ? 1 : 0);
        if (stores && column > k + 1 && column < job_.result.n)
          kept.packed.row(member_, column)[k + 1] = conj(w[c]);
      }
      chip_.other_w[j] = w;
    });
    if (stores && simt::thread() == 0) kept.taus[member_ * job_.result.n + k + 1] = h.scale;
    Chunk<T>* const next = chip_.other_w;
    chip_.other_w = chip_.w;
    chip_.w = next;
    return h;
  }

  const Bidiagonalization<T>& job_;
  const int64_t member_;
  const int rank_, count_;  // its place among the member's blocks, and its rows
  Chunk<T>* const in_memory_;
  ReducerStorage<T> chip_;
  unsigned arrivals_ = 0;
};

}  // namespace jaxsolve
