#include "sparse/factor_cache.h"

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

namespace jaxsolve {
namespace {

struct Settings {
  size_t capacity = 1;
  bool deterministic = false;
};

// Factors with one key are siblings: any of them can be refactored into another.
using Key = std::tuple<std::string, cudaDataType, SparseMethod>;

struct Entry {
  Key key;
  int64_t fingerprint = 0;
  std::unique_ptr<CudssFactor> factor;
  Ordering inherited;            // for a factor that is yet to be made
  std::optional<Status> status;  // none until the values are factored
};

class DeviceCache {
 public:
  explicit DeviceCache(Settings settings) : settings_(settings) {
    check(cudaEventCreateWithFlags(&last_use_, cudaEventDisableTiming), "cudaEventCreate");
  }

  void solve(simt::Stream stream, const Workspace& workspace, const Key& key, const SquareSparse& a,
             const void* b, void* x, int64_t sides, Status* status) {
    const std::lock_guard lock(mutex_);
    check(cudaStreamWaitEvent(stream, last_use_), "cudaStreamWaitEvent");
    // Out of the cache while in use, so that an exception discards it.
    Entry entry = take(stream, workspace, key, a);
    while (true) {
      try {
        if (!entry.status) build(stream, a, entry);
        substitute(stream, a, b, x, sides, entry);
        break;
      } catch (const OutOfMemory& error) {
        make_room(error, entry);
      }
    }
    check(cudaMemcpyAsync(status, &*entry.status, sizeof(Status), cudaMemcpyHostToDevice, stream),
          "cudaMemcpy");
    check(cudaEventRecord(last_use_, stream), "cudaEventRecord");
    entries_.push_front(std::move(entry));
  }

  void add_counts_to(CacheCounts& counts) {
    const std::lock_guard lock(mutex_);
    counts.factors += entries_.size();
    counts.analyses += analyses_;
    counts.factorizations += factorizations_;
  }

  void reset(Settings settings) {
    const std::lock_guard lock(mutex_);
    check(cudaEventSynchronize(last_use_), "cudaEventSynchronize");
    entries_.clear();
    displaced_.clear();
    analyses_ = factorizations_ = 0;
    settings_ = settings;
  }

 private:
  using Place = std::list<Entry>::iterator;

  Entry extract(Place place) {
    Entry entry = std::move(*place);
    entries_.erase(place);
    return entry;
  }

  // One for each sibling, or one for the fingerprint alone. This waits for the stream.
  static std::vector<Comparison> compare(simt::Stream stream, const Workspace& workspace,
                                         const SquareSparse& a,
                                         const std::vector<Place>& siblings) {
    std::vector<Comparison> results(std::max<size_t>(siblings.size(), 1));
    const size_t bytes = results.size() * sizeof(Comparison);
    Comparison* on_device = workspace.take<Comparison>(results.size());
    simt::fill_bytes(stream, on_device, 0, bytes);
    for (size_t i = 0; i < results.size(); ++i) {
      const void* reference = siblings.empty() ? a.values : siblings[i]->factor->values();
      compare_words(stream, static_cast<const uint32_t*>(a.values),
                    static_cast<const uint32_t*>(reference), a.bytes() / sizeof(uint32_t),
                    on_device + i);
    }
    check(cudaMemcpyAsync(results.data(), on_device, bytes, cudaMemcpyDeviceToHost, stream),
          "cudaMemcpy");
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    return results;
  }

  Entry take(simt::Stream stream, const Workspace& workspace, const Key& key,
             const SquareSparse& a) {
    std::vector<Place> siblings;
    for (Place place = entries_.begin(); place != entries_.end(); ++place) {
      if (place->key == key) siblings.push_back(place);
    }
    const std::vector<Comparison> comparisons = compare(stream, workspace, a, siblings);
    for (size_t i = 0; i < siblings.size(); ++i) {
      if (comparisons[i].differences == 0) return extract(siblings[i]);
    }
    Entry entry;
    entry.key = key;
    entry.fingerprint = comparisons[0].fingerprint;
    if (!siblings.empty() && !deserves_own_factor(entry)) {
      Entry oldest = extract(siblings.back());
      displaced_.push_back(oldest.fingerprint);
      if (displaced_.size() > settings_.capacity) displaced_.pop_front();
      entry.factor = std::move(oldest.factor);
      return entry;
    }
    if (!siblings.empty()) entry.inherited = siblings[0]->factor->ordering();
    if (entries_.size() >= settings_.capacity) entries_.pop_back();
    return entry;
  }

  // A loop that never returns to old values should hold one factor, not fill the cache. So a
  // pattern gains another only when values come back that were displaced not long ago.
  bool deserves_own_factor(const Entry& entry) const {
    const bool would_evict_sibling =
        entries_.size() >= settings_.capacity && entries_.back().key == entry.key;
    return !would_evict_sibling &&
           std::count(displaced_.begin(), displaced_.end(), entry.fingerprint) > 0;
  }

  void build(simt::Stream stream, const SquareSparse& a, Entry& entry) {
    if (!entry.factor) {
      entry.factor =
          std::make_unique<CudssFactor>(stream, a, entry.inherited, settings_.deterministic);
      analyses_ += entry.inherited.tree.empty();
      entry.inherited = {};
    }
    entry.status = entry.factor->factor(stream, a.values);
    ++factorizations_;
  }

  static void substitute(simt::Stream stream, const SquareSparse& a, const void* b, void* x,
                         int64_t sides, const Entry& entry) {
    if (entry.status == kOk) {
      entry.factor->solve(stream, b, x, sides);
    } else if (sides > 0) {
      simt::fill_bytes(stream, x, 0, sides * a.pattern.rows * a.value_size);
    }
  }

  // Drops the factor that ran out of memory, and all others. Throws if there are no others.
  void make_room(const OutOfMemory& error, Entry& entry) {
    if (entry.factor) entry.inherited = entry.factor->ordering();
    entry.factor.reset();
    entry.status.reset();
    cudaGetLastError();  // clears the error, or XLA would blame its next launch
    if (entries_.empty()) {
      throw OutOfMemory(std::string(error.what()) +
                        "; factors live outside JAX's memory pool, so leave them room with "
                        "XLA_PYTHON_CLIENT_MEM_FRACTION, or use sparse.gmres");
    }
    entries_.clear();
  }

  std::mutex mutex_;
  Settings settings_;
  cudaEvent_t last_use_;
  std::list<Entry> entries_;  // the latest first
  std::deque<int64_t> displaced_;
  int64_t analyses_ = 0, factorizations_ = 0;
};

// A lock to each device: one that waits for its stream must not hold up another's collective.
class Caches {
 public:
  // Never destroyed: at exit the driver may be gone first.
  static Caches& instance() {
    static Caches* caches = new Caches;
    return *caches;
  }

  DeviceCache& of_current_device() {
    int device;
    check(cudaGetDevice(&device), "cudaGetDevice");
    const std::lock_guard lock(mutex_);
    return by_device_.try_emplace(device, settings_).first->second;
  }

  std::map<int, DeviceCache*> all() {
    const std::lock_guard lock(mutex_);
    std::map<int, DeviceCache*> caches;
    for (auto& [device, cache] : by_device_) caches[device] = &cache;
    return caches;
  }

  void set_for_new_devices(Settings settings) {
    const std::lock_guard lock(mutex_);
    settings_ = settings;
  }

 private:
  std::mutex mutex_;
  Settings settings_;
  std::map<int, DeviceCache> by_device_;
};

}  // namespace

void solve_cached(simt::Stream stream, const Workspace& workspace, std::string_view digest,
                  const SquareSparse& a, const void* b, void* x, int64_t sides, Status* status) {
  const Key key(digest, a.type, a.method);
  Caches::instance().of_current_device().solve(stream, workspace, key, a, b, x, sides, status);
}

CacheCounts factor_cache_counts() {
  CacheCounts counts = {};
  for (const auto& [device, cache] : Caches::instance().all()) cache->add_counts_to(counts);
  return counts;
}

void reset_factor_caches(size_t capacity, bool deterministic) {
  Caches::instance().set_for_new_devices({capacity, deterministic});
  for (const auto& [device, cache] : Caches::instance().all()) {
    int current;
    check(cudaGetDevice(&current), "cudaGetDevice");
    check(cudaSetDevice(device), "cudaSetDevice");
    cache->reset({capacity, deterministic});
    check(cudaSetDevice(current), "cudaSetDevice");
  }
}

}  // namespace jaxsolve
