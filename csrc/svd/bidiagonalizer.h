// Householder reduction to a bidiagonal matrix in one launch, by one or more blocks for each
// matrix.
//
// A step's reflector from the right takes x w from the matrix, and the one from the left c y, where
// x and c are columns, and w and y rows. Both are subtracted only as the next step finds its x. So
// a step reads the matrix twice and writes it once, and the blocks exchange one sum.
//
// The columns are taken from the last one back, which gives the reflectors the form of eigh's.
#pragma once

#include "device/block_totals.h"
#include "device/householder.h"
#include "device/scaling.h"
#include "svd/column_exchange.h"
#include "svd/reduction_layout.h"
#include "svd/stages.h"

namespace jaxsolve {

template <typename T>
struct Bidiagonalization {
  Stack<const T> a;
  const Bits<T>* sizes;  // of each member's largest entry
  Chunk<T>* rows;        // those that are not on the chip
  simt::Message* mail;   // if a member has several blocks
  Bidiagonals<Real<T>> result;
  ForVectors<T> kept;
  SvdPlan plan;
  RowShare share;

  constexpr int rows_in_memory() const { return share.most_rows - plan.rows_on_chip; }
  constexpr int units() const { return share.chunks * (sizeof(Chunk<T>) / kPayloadBytes); }
  constexpr int boxes() const { return ColumnExchange<Real<T>>::boxes(plan.blocks, units()); }
};

// One block's part in the reduction of one member.
template <typename T, bool kShared>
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
    // The block's rows from `first` on are the matrix's from k on.
    for (int k = 0, first = 0, owner = 0;; ++k) {
      simt::sync_block();
      update_rows(k, first);
      simt::sync_block();
      const bool has_head = owner == rank_;
      first += has_head;
      if (++owner == job_.plan.blocks) owner = 0;
      sum_columns(k, first, has_head);
      simt::sync_block();
      if constexpr (kShared) exchange(k, has_head);
      reflect_left(k, has_head);
      if (k == job_.result.n - 1) break;
      simt::sync_block();
      reflect_right(k, has_head);
    }
  }

 private:
  using R = Real<T>;
  static constexpr int kSize = kChunkSize<T>;

  // The last rows stay on the chip, since they are needed longest.
  JAXSOLVE_INLINE Chunk<T>* row(int own) const {
    const int on_chip = own - job_.rows_in_memory();
    return on_chip >= 0 ? chip_.rows + on_chip * job_.share.chunks
                        : in_memory_ + own * job_.share.chunks;
  }

  // Calls `visit(j)` for this thread's columns, from the chunk that holds column k on.
  template <typename Visit>
  JAXSOLVE_INLINE void for_each_column(int k, Visit visit) const {
#pragma unroll 1
    for (int j = (k & -kSize) + simt::thread(); j < job_.result.n; j += job_.plan.threads) visit(j);
  }

  JAXSOLVE_INLINE bool warp_has_columns(int k) const {
    return (k & -kSize) + warp_in_block() * kWarpSize < job_.result.n;
  }

  static JAXSOLVE_INLINE T* entries_of(Chunk<T>* chunks) { return reinterpret_cast<T*>(chunks); }

  JAXSOLVE_INLINE TridiagonalRow<R>& result(int k) const {
    return job_.result.rows[member_ * job_.result.n + k];
  }

  JAXSOLVE_INLINE void load() {
    const int n = job_.result.n;
    const R largest = from_bits(job_.sizes[member_]);
    const bool finite = largest <= Limits<R>::max();
    const int to_unit = finite && largest > 0 ? -std::ilogb(largest) : 0;
    if (rank_ == 0 && simt::thread() == 0) {
      job_.result.exponents[member_] = to_unit + kReducedExponent<R>;
      job_.result.status[member_] = finite ? kOk : kNotFinite;
      result(0).coupling = 0;
      chip_.scalars->phase = job_.kept.right.store_phase(member_, n - 1, T(1), T(1));
    }
    if (simt::thread() == 0) chip_.scalars->scale = 0;
    const PowerOfTwo<R> scale(to_unit);
    const R lift = Binary<R>::power(kReducedExponent<R>);
    for (int own = warp_in_block(); own < count_; own += warps_in_block()) {
      const int i = own * job_.plan.blocks + rank_;
      const T* source = job_.a.row(member_, i);
      load_ahead(
          warp_lane(), job_.share.chunks * kSize, kWarpSize,
          [&](int j) { return j < n && finite ? source[n - 1 - j] : T(0); },
          [&](int j, T entry) {
            entry = scale.times(entry);
            entries_of(row(own))[j] = entry * lift;
            if (job_.kept.unit.data != nullptr && j < n)
              job_.kept.unit.row(member_, i)[n - 1 - j] = entry;
          });
      if (warp_lane() == 0) chip_.factors[own] = {T(0), T(0)};
    }
    for_each_in_block(job_.share.chunks,
                      [&](int j) { chip_.w[j] = chip_.other_w[j] = chip_.y[j] = {}; });
  }

  // Subtracts the last step's terms, whose w is `other_w`, and finds this step's x and c.
  JAXSOLVE_INLINE void update_rows(int k, int first) const {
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
        const T x = sums[r] * chip_.scalars->scale;
        chip_.factors[own + r] = {x, entries_of(rows[r])[k] - x};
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
      const auto add_row = [&](int own, Chunk<T> stored) {
        const RowFactors<T> factors = chip_.factors[own];
        const Chunk<T> chunk = current(stored, factors.x);
#pragma unroll
        for (int c = 0; c < kSize; ++c) sum[c] = multiply_add(conj(factors.c), chunk[c], sum[c]);
      };
      const auto add_rows = [&](const Chunk<T>* rows, int offset, int end) {
        constexpr int kAtOnce = 4;
        const int step = share.row_groups, stride = step * share.chunks;
        int place = (own - offset) * share.chunks + j;
#pragma unroll 1
        for (; own + (kAtOnce - 1) * step < end; own += kAtOnce * step, place += kAtOnce * stride) {
          Chunk<T> stored[kAtOnce];
#pragma unroll
          for (int r = 0; r < kAtOnce; ++r) stored[r] = rows[place + r * stride];
#pragma unroll
          for (int r = 0; r < kAtOnce; ++r) add_row(own + r * step, stored[r]);
        }
#pragma unroll 1
        for (; own < end; own += step, place += stride) add_row(own, rows[place]);
      };
      add_rows(in_memory_, 0, std::min(count_, job_.rows_in_memory()));
      add_rows(chip_.rows, job_.rows_in_memory(), count_);
      chip_.column_sums[group * share.chunks + j] = sum;
      if (has_head && group == share.row_groups - 1) {
        chip_.other_w[j] = current(row(first - 1)[j], chip_.factors[first - 1].x);
      }
    }
  }

  // Adds up entry j of `count` vectors.
  JAXSOLVE_INLINE T total(Chunk<T>* vectors, int count, int j) const {
    constexpr int kAtOnce = 4;
    const int pitch = job_.share.chunks * kSize;
    T sum = T(0);
#pragma unroll 1
    for (; count > 0; count -= kAtOnce, j += kAtOnce * pitch) {
      T terms[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        terms[i] = i < count ? entries_of(vectors)[j + i * pitch] : T(0);
      sum = sum + ((terms[0] + terms[1]) + (terms[2] + terms[3]));
    }
    return sum;
  }

  // Leaves the sums of all blocks as the first of `column_sums`, and row k in every `other_w`.
  JAXSOLVE_INLINE void exchange(int k, bool has_head) const {
    using Unit = typename ColumnExchange<R>::Unit;
    const int units = job_.units(), first = unsigned(k) / kSize * (sizeof(Chunk<T>) / sizeof(Unit));
    const ColumnExchange<R> post(job_.mail + member_ * job_.boxes(), job_.plan.blocks, rank_, units,
                                 k);
    Unit *sums = reinterpret_cast<Unit*>(chip_.column_sums),
         *head = reinterpret_cast<Unit*>(chip_.other_w);
#pragma unroll 1
    for (int unit = first + simt::thread(); unit < units; unit += job_.plan.threads) {
      Unit sum = sums[unit];
      for (int group = 1; group < job_.share.row_groups; ++group) {
        const Unit part = sums[group * units + unit];
#pragma unroll
        for (unsigned c = 0; c < sizeof(Unit) / sizeof(R); ++c) sum[c] += part[c];
      }
      post.send_sum(unit, sum);
      if (has_head) post.send_head(unit, head[unit]);
    }
    post.add_own_units(first);
#pragma unroll 1
    for (int unit = first + simt::thread(); unit < units; unit += job_.plan.threads)
      post.receive(unit, sums[unit], head[unit]);
    simt::sync_block();
  }

  // Finds y. The reflected row k takes the place of `other_w`.
  JAXSOLVE_INLINE void reflect_left(int k, bool stores) const {
    if (!warp_has_columns(k)) return;
    const int parts = kShared ? 1 : job_.share.row_groups;
    T* const row = entries_of(chip_.other_w);
    const T head = row[k];
    const R square = real(total(chip_.column_sums, parts, k));
    const Householder<T> h(head, square,
                           square + imag(head) * imag(head) >= WorkingRange<R>::kLeastSquare);
    R tail = 0;
    for_each_column(k, [&](int j) {
      const T change = conj(h.scale) * multiply_add(conj(h.tail_factor),
                                                    total(chip_.column_sums, parts, j), row[j]);
      const T entry = row[j] - change;
      entries_of(chip_.y)[j] = j > k ? h.tail_factor * change : T(0);
      if (j == k + 1) chip_.scalars->head = entry;
      if (j <= k + 1) return;  // others may still be reading entry k
      row[j] = entry;
      tail += norm_squared(entry);
    });
    tail = Team<kWarpSize>::sum(tail);
    if (warp_lane() == 0) chip_.scalars->warp_sums[warp_in_block()] = tail;
    if (stores && simt::thread() == 0) result(k).diagonal = real(h.image);
  }

  // Turns that row into the next w.
  JAXSOLVE_INLINE void reflect_right(int k, bool stores) {
    Chunk<T>* const next = chip_.other_w;
    chip_.other_w = chip_.w;
    chip_.w = next;
    if (!warp_has_columns(k)) return;
    using Warps = Team<kMaxReducerThreads / kWarpSize>;
    const bool has_sum = Warps::lane() < warps_in_block() &&
                         (k & -kSize) + Warps::lane() * kWarpSize < job_.result.n;
    const R tail = Warps::sum(has_sum ? chip_.scalars->warp_sums[Warps::lane()] : R(0));
    const HermitianReflector<T> h(conj(chip_.scalars->head), tail);
    const Reflectors<T>& kept = job_.kept.right;
    const bool keeps = stores && kept.vectors != nullptr;
    const int last = job_.result.n - 1;
    for_each_column(k, [&](int j) {
      T& w = entries_of(next)[j];
      w = j > k + 1 ? w * conj(h.tail_factor) : T(j == k + 1 ? 1 : 0);
      if (keeps) kept.store(member_, last - k, last - j, Pack<T, 1>{conj(w)});
    });
    if (simt::thread() != 0) return;
    chip_.scalars->scale = h.scale;
    if (stores) result(k + 1).coupling = h.image;
    if (keeps) kept.store_scale(member_, last - k, h.scale);
    if (kIsComplex<T> && rank_ == 0)
      chip_.scalars->phase = kept.store_phase(member_, last - k - 1, chip_.scalars->phase, h.phase);
  }

  const Bidiagonalization<T>& job_;
  const int64_t member_;
  const int rank_, count_;  // its place among the member's blocks, and its rows
  Chunk<T>* const in_memory_;
  ReducerStorage<T> chip_;
};

}  // namespace jaxsolve
