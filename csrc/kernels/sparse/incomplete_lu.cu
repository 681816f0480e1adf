// ILU(0) and its two substitutions. A thread takes a row, and a level waits for the one before.
// One block walks a run of narrow levels, since its barrier costs far less than a launch.
#include "kernels/sparse/index_lists.h"
#include "kernels/sparse/sparse.h"
#include "kernels/team.h"

namespace jaxsolve {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kThreadsForWideLevel = 128;

// Row i becomes (l_i, d_i, u_i), from the finished rows that its lower entries name.
template <typename T>
struct Elimination {
  static constexpr bool kAscending = true;
  SparseStack<T> a;

  JAXSOLVE_INLINE void operator()(int64_t member, int row, const int32_t* diagonal) const {
    const Pattern& pattern = a.pattern;
    T* values = a.values + member * pattern.entries;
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

// With L going down, and with D U going up.
template <typename T, bool kLower>
struct Substitution {
  static constexpr bool kAscending = kLower;
  SparseStack<const T> factors;
  int64_t sides;
  T* vectors;

  JAXSOLVE_INLINE void operator()(int64_t vector, int row, const int32_t* diagonal) const {
    const Pattern& pattern = factors.pattern;
    const T* values = factors.values + vector / sides * pattern.entries;
    T* x = vectors + vector * pattern.rows;
    const int middle = diagonal[row];
    const int begin = kLower ? pattern.offsets[row] : middle + 1;
    const int end = kLower ? middle : pattern.offsets[row + 1];
    T sum = kLower ? x[row] : Divisor<T>(values[middle]).divide(x[row]);
    // In groups, so that their loads wait together.
    constexpr int kGroup = 4;
    for (int64_t first = begin; first < end; first += kGroup) {
      T entries[kGroup], known[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const bool exists = first + i < end;
        entries[i] = exists ? values[first + i] : T(0);
        known[i] = exists ? x[pattern.columns[first + i]] : T(0);
      }
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sum = multiply_add(-entries[i], known[i], sum);
    }
    x[row] = sum;
  }
};

// Each problem has `blocks` blocks, which is one unless the run is a single level.
template <typename Work>
__global__ void __launch_bounds__(kMostThreads)
    by_levels_kernel(Work work, Levels levels, LevelRun run, int blocks) {
  const int64_t problem = simt::block() / blocks;
  const int64_t mine = simt::block() % blocks * simt::threads() + simt::thread();
  for (int step = 0; step < run.end - run.first; ++step) {
    const int level = Work::kAscending ? run.first + step : run.end - 1 - step;
    const int end = levels.offsets[level + 1];
    for (int64_t place = levels.offsets[level] + mine; place < end;
         place += int64_t{blocks} * simt::threads()) {
      work(problem, levels.rows[place], levels.diagonal);
    }
    simt::sync_block();
  }
}

template <typename Work>
void run_by_levels(simt::Stream stream, Work work, int64_t problems, Levels levels,
                   const std::vector<LevelRun>& runs) {
  for (size_t i = 0; i < runs.size(); ++i) {
    const LevelRun run = runs[Work::kAscending ? i : runs.size() - 1 - i];
    const bool is_single = run.end - run.first == 1;
    const int threads = std::min<int64_t>(ceil_div(run.width, kWarpSize) * kWarpSize,
                                          is_single ? kThreadsForWideLevel : kMostThreads);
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
