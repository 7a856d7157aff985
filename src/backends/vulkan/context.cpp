#include "backends/vulkan/context.h"

#include "backends/gpu/backend.h"
#include "backends/vulkan/encoder.h"
#include "backends/vulkan/recording.h"
#include "base/format.h"

namespace suri::vulkan {
namespace {

/// It is of the first queue's family, so buffers need not be handed from one to the other.
class SecondQueue final : public gpu::CopyQueue {
 public:
  explicit SecondQueue(Device& device) : queue_(device, device.physical.queues - 1) {}

  void start(gpu::Range source, gpu::Range target) override {
    queue_.copy(source, target);
    queue_.submit({});
  }
  void wait() override { queue_.wait(); }

 private:
  Queue queue_;
};

}  // namespace

std::string Context::name() const {
  return format("vulkan:{} ({}{})", index_, device.physical.info.description,
                device.features.matrix ? kWithMatrices : "");
}

std::unique_ptr<gpu::CopyQueue> Context::open_copy_queue() {
  return std::make_unique<SecondQueue>(device);
}

void Context::launch(const gpu::Launches& launches) {
  std::unique_ptr<gpu::Recording> recording = record(launches);
  recording->replay();  // which first waits for the one before
  launched_ = std::move(recording);
}

std::unique_ptr<gpu::Recording> Context::record(const gpu::Launches& launches) {
  return std::make_unique<Recording>(*this, std::span(&launches, 1), false);
}

void Context::time(std::span<const gpu::Launches> lists, std::span<double> seconds) {
  Recording recording(*this, lists, true);
  recording.replay();
  wait();
  recording.read_times(seconds);
}

void Context::wait() {
  queue.wait();
  launched_.reset();
}

std::unique_ptr<Backend> make_backend(const std::shared_ptr<Context>& context, bool deterministic) {
  return gpu::make_backend(context, make_kernels(context->device, deterministic));
}

}  // namespace suri::vulkan
