// Runs one fused kernel on the host, from raw arrays on standard input to standard output.
//
//   small posv|gesv DTYPE REVERSE OPTION BATCH N PROBLEMS COLUMNS CHECKS    a, b -> x, status
//   small eigh      DTYPE REVERSE OPTION BATCH N VECTORS    a -> values, vectors, status
#include <string>
#include <vector>

#include "arrays.h"
#include "cholesky/cholesky.h"
#include "eigh/eigh.h"
#include "lu/lu.h"

namespace jaxsolve {
namespace {

template <typename T>
void run(const std::string& operation, const std::vector<int64_t>& numbers) {
  const int64_t option = numbers.at(1), batch = numbers.at(2);
  const int n = numbers.at(3);
  const auto a = receive<T>(batch * n * n);
  if (operation == "eigh") {
    const bool with_vectors = numbers.at(4);
    auto values = allocate<Real<T>>(batch * n);
    auto vectors = allocate<T>(with_vectors ? a.size() : 0);
    auto status = allocate<Status>(batch);
    small_eigh<T>(
        nullptr,
        {a.data(), values.data(), with_vectors ? vectors.data() : nullptr, status.data(), batch, n},
        Triangle(option));
    send(values);
    send(vectors);
    send(status);
    return;
  }
  const int64_t problems = numbers.at(4), columns = numbers.at(5);
  const auto b = receive<T>(batch * problems * n * columns);
  auto x = allocate<T>(b.size());
  auto status = allocate<Status>(batch * problems);
  const SmallSystems<T> systems = {a.data(), b.data(), x.data(), status.data(),
                                   batch,    problems, columns,  n};
  if (operation == "posv") {
    small_posv(nullptr, systems, Triangle(option), Checks(numbers.at(6)));
  } else {
    small_gesv(nullptr, systems, option != 0, Checks(numbers.at(6)));
  }
  send(x);
  send(status);
}

}  // namespace
}  // namespace jaxsolve

int main(int argc, char** argv) {
  using namespace jaxsolve;
  return run_for_dtype(argc, argv, [](auto zero, const std::string& routine, const auto& numbers) {
    run<decltype(zero)>(routine, numbers);
  });
}
