// The threads of a block, as fibers that take turns.
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "common/simt.h"

namespace jaxsolve::simt {
namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 * 1024;

// Rounds alternate between two sets of offers: a fast thread may offer again before a slow one
// has read.
struct Barrier {
  int waiting = 0;
  int64_t round = 0;
  std::array<uint64_t, kMaxThreads> offers[2];
};

struct Copy {
  void* destination;
  const void* source;
  size_t size;
};

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool finished;
  const Barrier* barrier;
  int64_t round;
  std::vector<Copy> copies;

  bool runnable() const { return !finished && (barrier == nullptr || barrier->round > round); }
};

struct Block {
  const std::function<void()>* kernel;
  int64_t index;
  int threads, current;
  Barrier warp_barriers[kMaxThreads / 32], barrier;
  void* shared;
};

bool reversed = false;
Block running;
Fiber fibers[kMaxThreads];
ucontext_t scheduler;
const void* scheduler_stack;
size_t scheduler_stack_bytes;

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "shim: %s\n", message);
  std::abort();
}

// swapcontext would do, but AddressSanitizer then forgets the guards on the target's stack.
void switch_context(ucontext_t& from, const ucontext_t& to, const void* stack, size_t bytes) {
  volatile bool resumed = false;
  void* fake_stack = nullptr;
  getcontext(&from);
  if (!resumed) {
    resumed = true;
    __sanitizer_start_switch_fiber(&fake_stack, stack, bytes);
    setcontext(&to);
  }
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void yield() {
  switch_context(fibers[running.current].context, scheduler, scheduler_stack,
                 scheduler_stack_bytes);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  (*running.kernel)();
  if (!fibers[running.current].copies.empty()) fail("a thread ended with copies in flight");
  fibers[running.current].finished = true;
  __sanitizer_start_switch_fiber(nullptr, scheduler_stack, scheduler_stack_bytes);
  setcontext(&scheduler);
}

const uint64_t* meet(Barrier& barrier, int parties, uint64_t offer) {
  Fiber& fiber = fibers[running.current];
  fiber.barrier = &barrier;
  fiber.round = barrier.round;
  auto& offers = barrier.offers[barrier.round % 2];
  offers[running.current % parties] = offer;
  if (++barrier.waiting == parties) {
    barrier.waiting = 0;
    ++barrier.round;
  }
  yield();
  return offers.data();
}

void restart(Fiber& fiber) {
  fiber.finished = false;
  fiber.barrier = nullptr;
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  makecontext(&fiber.context, fiber_main, 0);
}

void run_block() {
  for (int t = 0; t < running.threads; ++t) restart(fibers[t]);
  for (int unfinished = running.threads; unfinished > 0;) {
    bool progress = false;
    for (int turn = 0; turn < running.threads; ++turn) {
      running.current = reversed ? running.threads - 1 - turn : turn;
      Fiber& fiber = fibers[running.current];
      if (!fiber.runnable()) continue;
      switch_context(scheduler, fiber.context, fiber.stack.get(), kStackBytes);
      progress = true;
      unfinished -= fiber.finished;
    }
    if (!progress) fail("deadlock: some threads never reach a barrier or shuffle");
  }
}

}  // namespace

int thread() { return running.current; }
int64_t block() { return running.index; }

bool sync_block_any(bool vote) {
  const uint64_t* votes = meet(running.barrier, running.threads, vote);
  bool any = false;
  for (int t = 0; t < running.threads; ++t) any |= votes[t] != 0;
  return any;
}

void await_copies() {
  std::vector<Copy>& copies = fibers[running.current].copies;
  for (const Copy& copy : copies) std::memcpy(copy.destination, copy.source, copy.size);
  copies.clear();
}

namespace host {

void reverse_thread_order(bool reverse) { reversed = reverse; }

void run_grid(int64_t blocks, int threads, const std::function<void()>& kernel) {
  if (threads % 32 != 0 || threads > kMaxThreads) fail("unsupported block size");
  for (int64_t index = 0; index < blocks; ++index) {
    running = {};
    running.kernel = &kernel;
    running.index = index;
    running.threads = threads;
    run_block();
    std::free(running.shared);
  }
}

const uint64_t* exchange(uint64_t offer) {
  return meet(running.warp_barriers[running.current / 32], 32, offer);
}

// Sized exactly, and filled with NaNs so that reading it before writing shows.
void* shared_bytes(size_t size) {
  if (size > 48 * 1024) fail("more static shared memory than a block may have");
  if (running.shared == nullptr) running.shared = std::memset(std::malloc(size), 0xff, size);
  return running.shared;
}

void defer_copy(void* destination, const void* source, size_t size) {
  fibers[running.current].copies.push_back({destination, source, size});
}

}  // namespace host
}  // namespace jaxsolve::simt
