// Runs an SVD on the host, from raw arrays on standard input to standard output.
//
//   svd small|large DTYPE REVERSE BATCH M N HAS_V COLUMNS_OF_U FREE_BYTES PLAN...
//   a -> values, status, vh, u
//
// PLAN is the blocks, threads, lanes of a row and rows on chip. Without it, the library chooses.
#include <list>

#include "arrays.h"
#include "svd/svd.h"

namespace jaxsolve {
namespace {

template <typename T>
void run(const std::string& routine, const std::vector<int64_t>& numbers) {
  const int64_t batch = numbers.at(1);
  const int m = numbers.at(2), n = numbers.at(3), columns = numbers.at(5);
  const auto a = receive<T>(batch * m * n);
  auto values = allocate<Real<T>>(batch * n);
  auto status = allocate<Status>(batch);
  auto vh = allocate<T>(numbers.at(4) * batch * n * n), u = allocate<T>(batch * m * columns);
  const SvdProblems<T> problems = {{a.data(), batch, m, n},
                                   values.data(),
                                   status.data(),
                                   {vh.data(), batch, n, n},
                                   {u.data(), batch, m, columns}};
  if (routine == "small") {
    small_svd(nullptr, problems);
  } else {
    std::list<std::vector<char>> blocks;
    const Workspace workspace([&](size_t bytes) {
      if (bytes > size_t(numbers.at(6))) throw OutOfMemory("out of memory");
      return blocks.emplace_back(bytes, char(0xff)).data();  // NaNs
    });
    SvdPlan plan = plan_svd<T>(batch, n, 5, simt::current_device());
    if (numbers.size() > 7) {
      const std::vector<int> given(numbers.begin() + 7, numbers.end());
      plan = {given.at(0), 2 * given.at(0), given.at(1), given.at(2), given.at(3), 32, 1, kMaxInt};
    }
    large_svd(nullptr, workspace, problems, plan);
  }
  send(values);
  send(status);
  send(vh);
  send(u);
}

}  // namespace
}  // namespace jaxsolve

int main(int argc, char** argv) {
  using namespace jaxsolve;
  return run_for_dtype(argc, argv, [](auto zero, const std::string& routine, const auto& numbers) {
    run<decltype(zero)>(routine, numbers);
  });
}
