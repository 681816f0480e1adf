// The threads of a block, as fibers that take turns. Blocks that wait for each other do so too.
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "device/simt.h"
#include "subnormals.h"

#ifdef WITHOUT_SANITIZERS
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

namespace jaxsolve::simt {
namespace {

constexpr int kMaxThreads = 1024;
constexpr std::align_val_t kAlignment{128};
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

// Where a fiber goes on: at `entry` the first time, and then at `resumption`.
struct Context {
  ucontext_t entry;
  void* resumption[5];
  bool has_run = false;
};

struct Fiber {
  Context context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool finished;
  const Barrier* barrier;
  int64_t round;
  bool is_polling = false;
  std::vector<Copy> copies;

  bool runnable() const { return !finished && (barrier == nullptr || barrier->round > round); }
};

struct Block {
  int64_t index;
  int threads, current, unfinished;
  Barrier warp_barriers[kMaxThreads / 32], barrier;
  void* shared;
  int64_t dynamic_bytes;
  std::deque<Fiber> fibers;

  Fiber& fiber() { return fibers[current]; }
};

bool reversed = false;
const std::function<void()>* kernel;
std::deque<Block> resident;
Block* running;
Context scheduler;
const void* scheduler_stack;
size_t scheduler_stack_bytes;

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "shim: %s\n", message);
  std::abort();
}

// swapcontext would do, but it makes a system call, and AddressSanitizer then forgets the guards on
// the target's stack.
[[gnu::noipa, gnu::no_sanitize_address]] void jump_to(Context& to) {
  if (to.has_run) __builtin_longjmp(to.resumption, 1);
  setcontext(&to.entry);
}

[[gnu::noipa]] void switch_context(Context& from, Context& to, const void* stack, size_t bytes) {
  void* fake_stack = nullptr;
  from.has_run = true;
  if (__builtin_setjmp(from.resumption) == 0) {
    __sanitizer_start_switch_fiber(&fake_stack, stack, bytes);
    jump_to(to);
  }
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void yield() {
  switch_context(running->fiber().context, scheduler, scheduler_stack, scheduler_stack_bytes);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  (*kernel)();
  if (!running->fiber().copies.empty()) fail("a thread ended with copies in flight");
  running->fiber().finished = true;
  __sanitizer_start_switch_fiber(nullptr, scheduler_stack, scheduler_stack_bytes);
  jump_to(scheduler);
}

const uint64_t* meet(Barrier& barrier, int parties, uint64_t offer) {
  Fiber& fiber = running->fiber();
  fiber.barrier = &barrier;
  fiber.round = barrier.round;
  auto& offers = barrier.offers[barrier.round % 2];
  offers[running->current % parties] = offer;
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
  fiber.context.has_run = false;
  getcontext(&fiber.context.entry);
  fiber.context.entry.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  makecontext(&fiber.context.entry, fiber_main, 0);
}

void* poisoned(size_t size) { return std::memset(operator new(size, kAlignment), 0xff, size); }

void start(Block& block, int64_t index, Shape shape) {
  block.index = index;
  block.threads = block.unfinished = shape.threads;
  block.dynamic_bytes = shape.shared_bytes;
  block.shared = shape.shared_bytes > 0 ? poisoned(shape.shared_bytes) : nullptr;
  block.barrier.waiting = 0;
  for (Barrier& barrier : block.warp_barriers) barrier.waiting = 0;
  if (int(block.fibers.size()) < shape.threads) block.fibers.resize(shape.threads);
  for (int t = 0; t < shape.threads; ++t) restart(block.fibers[t]);
}

// Gives each lane one turn, and tells whether any did more than poll.
bool take_turns(Block& block, int warp) {
  bool progress = false;
  for (int turn = 0; turn < 32; ++turn) {
    block.current = 32 * warp + (reversed ? 31 - turn : turn);
    Fiber& fiber = block.fiber();
    if (!fiber.runnable()) continue;
    const bool was_polling = std::exchange(fiber.is_polling, false);
    switch_context(scheduler, fiber.context, fiber.stack.get(), kStackBytes);
    progress |= !(was_polling && fiber.is_polling);
    block.unfinished -= fiber.finished;
  }
  return progress;
}

// Each warp runs as far ahead of the others as it can.
bool take_turns(Block& block) {
  running = &block;
  const int warps = block.threads / 32;
  bool progress = false;
  for (int turn = 0; turn < warps; ++turn) {
    while (take_turns(block, reversed ? warps - 1 - turn : turn)) progress = true;
  }
  return progress;
}

// Each block runs as far ahead of the others as it can.
void run_resident_blocks(int count) {
  for (bool progress = true; progress;) {
    progress = false;
    for (int turn = 0; turn < count; ++turn) {
      while (take_turns(resident[reversed ? count - 1 - turn : turn])) progress = true;
    }
  }
  for (int i = 0; i < count; ++i) {
    if (resident[i].unfinished > 0) fail("deadlock: some threads never reach a barrier or shuffle");
    operator delete(resident[i].shared, kAlignment);
  }
}

}  // namespace

Device current_device() {
  static const bool is_a100 = std::getenv("SHIM_AS_A100");
  return host::dry_run.value_or(Device{3, (is_a100 ? 163 : 99) * 1024, 128 * 1024, is_a100});
}

int thread() { return running->current; }
int threads() { return running->threads; }
int64_t block() { return running->index; }

bool sync_block_any(bool vote) {
  const uint64_t* votes = meet(running->barrier, running->threads, vote);
  bool any = false;
  for (int t = 0; t < running->threads; ++t) any |= votes[t] != 0;
  return any;
}

void let_others_run() {
  running->fiber().is_polling = true;
  yield();
}

void sync_blocks(unsigned* arrivals, unsigned target) {
  sync_block();
  if (thread() == 0) {
    for (++*arrivals; *arrivals < target;) let_others_run();
  }
  sync_block();
}

void await_copies() {
  std::vector<Copy>& copies = running->fiber().copies;
  for (const Copy& copy : copies) std::memcpy(copy.destination, copy.source, copy.size);
  copies.clear();
}

namespace host {

std::optional<Device> dry_run;

void note_progress() { yield(); }

void reverse_thread_order(bool reverse) { reversed = reverse; }

void run_grid(Shape shape, const std::function<void()>& body) {
  if (shape.threads % 32 != 0 || shape.threads > kMaxThreads) fail("unsupported block size");
  if (dry_run) {
    if (shape.shared_bytes > dry_run->shared_bytes)
      throw std::logic_error("too much shared memory");
    if (shape.together > 1 && shape.blocks > dry_run->multiprocessors) {
      throw std::logic_error("blocks that wait for each other may not all be resident");
    }
    return;
  }
  static std::mutex mutex;  // XLA calls from several threads
  const std::lock_guard lock(mutex);
  const KeepSubnormals scope;
  kernel = &body;
  if (int(resident.size()) < shape.together) resident.resize(shape.together);
  for (int64_t first = 0; first < shape.blocks; first += shape.together) {
    for (int i = 0; i < shape.together; ++i) start(resident[i], first + i, shape);
    run_resident_blocks(shape.together);
  }
}

const uint64_t* exchange(uint64_t offer) {
  return meet(running->warp_barriers[running->current / 32], 32, offer);
}

// Sized exactly, and filled with NaNs so that reading it before writing shows.
void* shared_bytes(size_t size) {
  if (size > 48 * 1024) fail("more static shared memory than a block may have");
  if (running->shared == nullptr) running->shared = poisoned(size);
  return running->shared;
}

void* dynamic_shared_bytes() {
  if (running->dynamic_bytes > std::max(shared_limit, current_device().shared_bytes))
    fail("more shared memory than a block may have");
  return shared_bytes(0);
}

void defer_copy(void* destination, const void* source, size_t size) {
  running->fiber().copies.push_back({destination, source, size});
}

}  // namespace host
}  // namespace jaxsolve::simt
