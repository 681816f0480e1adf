// Taking a batch in pieces that use the same memory, one after another.
#pragma once

#include <vector>

#include "device/arena.h"
#include "device/error.h"
#include "device/team.h"
#include "device/workspace.h"

namespace jaxsolve {

// Calls `work(arena, first, count)` for pieces that take at most `most_bytes`, or that have one
// member. They are smaller if that much cannot be had. `work` must heed `only_measures`.
template <typename Work>
void in_pieces(const Workspace& workspace, int64_t batch, int64_t most_bytes, Work work) {
  if (batch == 0) return;
  char* memory = nullptr;
  int64_t members = 0;
  for (int64_t pieces = 1; memory == nullptr; pieces += 1 + pieces / 4) {
    members = ceil_div(batch, pieces);
    int64_t bytes = 0;
    work(Arena(&bytes), 0, members);
    if (bytes > most_bytes && members > 1) continue;
    try {
      memory = workspace.take<char>(bytes);
    } catch (const OutOfMemory&) {
      if (members == 1) throw;
      pieces *= 2;
    }
  }
  for (int64_t first = 0; first < batch; first += members) {
    work(Arena(memory), first, std::min(members, batch - first));
  }
}

// For routines that follow each other on a stream, and do not say beforehand what they will take.
class ReusedWorkspace {
 public:
  explicit ReusedWorkspace(const Workspace& source) : source_(source) {}

  // What was taken from earlier loans is handed out again.
  Workspace loan() {
    next_ = 0;
    return Workspace([this](size_t bytes) {
      if (next_ == blocks_.size()) blocks_.emplace_back();
      Block& block = blocks_[next_++];
      if (block.bytes < bytes) block = {source_.take<char>(bytes), bytes};
      return block.memory;
    });
  }

 private:
  struct Block {
    void* memory = nullptr;
    size_t bytes = 0;
  };

  const Workspace& source_;
  std::vector<Block> blocks_;
  size_t next_ = 0;
};

}  // namespace jaxsolve
