// ILU(0) and its two substitutions. A thread takes a row, and a level waits for the one before.
// One block walks a run of narrow levels, since its barrier costs far less than a launch.
#include "device/team.h"
#include "sparse/index_lists.h"
#include "sparse/sparse.h"

namespace jaxsolve {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kThreadsForWideLevel = 128;

// One thread's way through a run of levels.
struct Walk {
  Levels levels;
  int first, stride, steps, place;

  // Or -1, if the level has none for this thread or the run is over.
  JAXSOLVE_INLINE int row(int step) const {
    if (step >= steps) return -1;
    const int level = first + stride * step, begin = levels.offsets[level];
    return place < levels.offsets[level + 1] - begin ? levels.rows[begin + place] : -1;
  }
};

// Row i becomes (l_i, d_i, u_i), from the finished rows that its lower entries name.
template <typename T>
struct Elimination {
  static constexpr bool kAscending = true;
  SparseStack<T> a;

  JAXSOLVE_INLINE void operator()(int64_t member, Walk walk) const {
    for (int step = 0; step < walk.steps; ++step) {
      const int row = walk.row(step);
      if (row >= 0) eliminate(a.values + member * a.pattern.entries, row, walk.levels.diagonal);
      simt::sync_block();
    }
  }

  JAXSOLVE_INLINE void eliminate(T* values, int row, const int32_t* diagonal) const {
    const Pattern& pattern = a.pattern;
    const int middle = diagonal[row], end = pattern.offsets[row + 1];
    for (int e = pattern.offsets[row]; e < middle; ++e) {
      const int k = pattern.columns[e];
      const T entry = values[e];
      for_each_common({pattern.columns, e + 1, end},
                      {pattern.columns, diagonal[k] + 1, pattern.offsets[k + 1]},
                      [&](int64_t mine, int64_t upper) {
                        values[mine] = multiply_add(-entry, values[upper], values[mine]);
                      });
      values[e] = Divisor<T>(values[diagonal[k]]).divide(entry);
    }
    const Divisor<T> pivot(values[middle]);
    for (int e = middle + 1; e < end; ++e) values[e] = pivot.divide(values[e]);
  }
};

// With L going down, and with D U going up. A row needs four loads, each of which waits for the
// one before, but only the last must wait for the level before. The others run levels ahead.
template <typename T, bool kLower>
struct Substitution {
  static constexpr bool kAscending = kLower;
  static constexpr int kAhead = sizeof(T) == 16 ? 2 : 3;  // what the registers hold
  SparseStack<const T> factors;
  int64_t sides;
  T* vectors;

  struct Span {
    int row, middle, edge;
    JAXSOLVE_INLINE int begin() const { return kLower ? edge : middle + 1; }
    JAXSOLVE_INLINE int size() const { return (kLower ? middle : edge) - begin(); }
  };
  struct Start {
    Span span;
    T side, pivot, entries[kAhead];
    int columns[kAhead];
  };

  JAXSOLVE_INLINE void operator()(int64_t vector, Walk walk) const {
    const int32_t *columns = factors.pattern.columns, *offsets = factors.pattern.offsets;
    const T* values = factors.values + vector / sides * factors.pattern.entries;
    T* x = vectors + vector * factors.pattern.rows;

    const auto span_of = [&](int row) {
      return row < 0 ? Span{row, 0, 0}
                     : Span{row, walk.levels.diagonal[row], offsets[row + !kLower]};
    };
    const auto start_of = [&](Span span) {
      Start start = {};
      start.span = span;
      if (span.row < 0) return start;
      start.side = x[span.row];
      if (!kLower) start.pivot = values[span.middle];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (i < span.size()) {
          start.entries[i] = values[span.begin() + i];
          start.columns[i] = columns[span.begin() + i];
        }
      }
      return start;
    };
    const auto finish = [&](const Start& start) {
      const int begin = start.span.begin(), size = start.span.size();
      T known[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) known[i] = i < size ? x[start.columns[i]] : T(0);
      T sum = kLower ? start.side : Divisor<T>(start.pivot).divide(start.side);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) sum = multiply_add(-start.entries[i], known[i], sum);
#pragma unroll 2
      for (int i = kAhead; i < size; ++i) {
        sum = multiply_add(-values[begin + i], x[columns[begin + i]], sum);
      }
      x[start.span.row] = sum;
    };

    Start start = start_of(span_of(walk.row(0)));
    Span span = span_of(walk.row(1));
    int row = walk.row(2);
    for (int step = 0; step < walk.steps; ++step) {
      const Start now = start;
      start = start_of(span);
      span = span_of(row);
      row = step < walk.steps - 3 ? walk.row(step + 3) : -1;
      if (now.span.row >= 0) finish(now);
      simt::sync_block();
    }
  }
};

// Each problem has `blocks` blocks, which is one unless the run is a single level.
template <typename Work>
__global__ void __launch_bounds__(kMostThreads)
    by_levels_kernel(Work work, Levels levels, LevelRun run, int blocks) {
  const int64_t place = simt::block() % blocks * simt::threads() + simt::thread();
  const int first = Work::kAscending ? run.first : run.end - 1, stride = Work::kAscending ? 1 : -1;
  work(simt::block() / blocks,
       {levels, first, stride, run.end - run.first, place < run.width ? int(place) : run.width});
}

template <typename Work>
void run_by_levels(simt::Stream stream, Work work, int64_t problems, Levels levels,
                   const std::vector<LevelRun>& runs) {
  for (size_t i = 0; i < runs.size(); ++i) {
    const LevelRun run = runs[Work::kAscending ? i : runs.size() - 1 - i];
    const bool is_single = run.end - run.first == 1;
    if (!is_single && run.width > kMostThreads) {
      throw std::invalid_argument("a run of levels is wider than a block");
    }
    const int threads = round_up(
        std::min<int>(run.width, is_single ? kThreadsForWideLevel : kMostThreads), kWarpSize);
    const int blocks = is_single ? ceil_div(run.width, threads) : 1;
    simt::launch(by_levels_kernel<Work>, problems * blocks, threads, stream, work, levels, run,
                 blocks);
  }
}

}  // namespace

template <typename T>
void factor_incompletely(simt::Stream stream, SparseStack<T> a, Levels levels,
                         const std::vector<LevelRun>& runs) {
  run_by_levels(stream, Elimination<T>{a}, a.batch, levels, runs);
}

template <typename T>
void substitute_by_levels(simt::Stream stream, SparseStack<const T> factors, Levels levels,
                          const std::vector<LevelRun>& runs, int64_t sides, T* x) {
  const int64_t vectors = factors.batch * sides;
  run_by_levels(stream, Substitution<T, true>{factors, sides, x}, vectors, levels, runs);
  run_by_levels(stream, Substitution<T, false>{factors, sides, x}, vectors, levels, runs);
}

#define JAXSOLVE_INSTANTIATE(T)                                                  \
  template void factor_incompletely(simt::Stream, SparseStack<T>, Levels,        \
                                    const std::vector<LevelRun>&);               \
  template void substitute_by_levels(simt::Stream, SparseStack<const T>, Levels, \
                                     const std::vector<LevelRun>&, int64_t, T*);
JAXSOLVE_FOR_EACH_SCALAR(JAXSOLVE_INSTANTIATE)

}  // namespace jaxsolve
