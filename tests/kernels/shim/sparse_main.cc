// Runs one sparse kernel on the host. A pattern is ROWS ENTRIES, and is read as offsets, columns.
//
//   sparse multiply DTYPE REVERSE BATCH PATTERN WIDTH SIDES    pattern, values, x -> y
//   sparse rows     DTYPE REVERSE BATCH PATTERN x 3            (pattern, values) x 3 -> values
//   sparse ilu      DTYPE REVERSE BATCH PATTERN SIDES LEVELS RUNS
//                                                  pattern, values, schedule, b -> factors, x
//   sparse compare  DTYPE REVERSE COUNT                        words, reference -> comparison
#include "arrays.h"
#include "sparse/sparse.h"

namespace jaxsolve {
namespace {

template <typename T>
struct Matrices {
  std::vector<int32_t> offsets, columns;
  std::vector<T> values;
  int64_t batch;

  Matrices(int64_t batch, int64_t rows, int64_t entries)
      : offsets(receive<int32_t>(rows + 1)),
        columns(receive<int32_t>(entries)),
        values(receive<T>(batch * entries)),
        batch(batch) {}

  template <typename U = const T>
  SparseStack<U> stack() {
    const Pattern pattern = {offsets.data(), columns.data(), int64_t(offsets.size()) - 1,
                             int64_t(columns.size())};
    return {pattern, values.data(), batch};
  }
};

void compare(int64_t count) {
  const auto words = receive<uint32_t>(count), reference = receive<uint32_t>(count);
  std::vector<Comparison> result(1);
  compare_words(nullptr, words.data(), reference.data(), count, result.data());
  send(result);
}

template <typename T>
void run(const std::string& routine, const std::vector<int64_t>& numbers) {
  if (routine == "compare") return compare(numbers.at(1));
  const int64_t batch = numbers.at(1), n = numbers.at(2);
  Matrices<T> a(batch, n, numbers.at(3));
  if (routine == "multiply") {
    const int64_t width = numbers.at(4), sides = numbers.at(5);
    const auto x = receive<T>(batch * sides * width);
    auto y = allocate<T>(batch * sides * n);
    multiply_vectors(nullptr, a.stack(), width, sides, x.data(), y.data());
    send(y);
  } else if (routine == "rows") {
    Matrices<T> right(batch, numbers.at(4), numbers.at(5));
    Matrices<T> result(batch, numbers.at(6), numbers.at(7));
    multiply_rows(nullptr, a.stack(), right.stack(), result.template stack<T>());
    send(result.values);
  } else {
    const int64_t sides = numbers.at(4);
    const auto offsets = receive<int32_t>(numbers.at(5) + 1);
    const auto rows = receive<int32_t>(n), diagonal = receive<int32_t>(n);
    const auto runs = receive<LevelRun>(numbers.at(6));
    const Levels levels = {offsets.data(), rows.data(), diagonal.data()};
    auto x = receive<T>(batch * sides * n);
    factor_incompletely(nullptr, a.template stack<T>(), levels, runs);
    substitute_by_levels(nullptr, a.stack(), levels, runs, sides, x.data());
    send(a.values);
    send(x);
  }
}

}  // namespace
}  // namespace jaxsolve

int main(int argc, char** argv) {
  using namespace jaxsolve;
  return run_for_dtype(argc, argv, [](auto zero, const std::string& routine, const auto& numbers) {
    run<decltype(zero)>(routine, numbers);
  });
}
