#include <map>
#include <mutex>
#include <tuple>

#include "device/to_host.h"

namespace jaxsolve::simt {

Stream stream_beside(Stream stream, Urgency urgency) {
  static std::mutex mutex;
  static std::map<std::tuple<int, Stream, Urgency>, Stream> streams;
  int device;
  check(cudaGetDevice(&device), "cudaGetDevice");
  const std::lock_guard lock(mutex);
  Stream& beside = streams[{device, stream, urgency}];
  if (beside == nullptr) {
    int usual, urgent;
    check(cudaDeviceGetStreamPriorityRange(&usual, &urgent), "cudaDeviceGetStreamPriorityRange");
    check(cudaStreamCreateWithPriority(&beside, cudaStreamNonBlocking,
                                       urgency == Urgency::kUrgent ? urgent : usual),
          "cudaStreamCreate");
  }
  return beside;
}

void wait_for(Stream waiting, Stream other) {
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  cudaError_t error = cudaEventRecord(event, other);
  if (error == cudaSuccess) error = cudaStreamWaitEvent(waiting, event);
  cudaEventDestroy(event);
  check(error, "a wait for a stream");
}

int64_t to_host(Stream stream, const int64_t* on_device) {
  int64_t value;
  check(cudaMemcpyAsync(&value, on_device, sizeof value, cudaMemcpyDeviceToHost, stream),
        "cudaMemcpy");
  check(cudaStreamSynchronize(stream), "a wait for a stream");
  return value;
}

}  // namespace jaxsolve::simt
