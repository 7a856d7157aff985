#pragma once

#include <memory>

#include "backends/vulkan/arena.h"
#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/queue.h"

namespace suri::vulkan {

/// What all the segments on a device share. One thread at a time uses it.
struct Context {
  /// A listener turns on the validation layer, and gets its messages.
  explicit Context(const VulkanOptions& options, Instance::Listener listener = {})
      : index(options.device),
        device(options, std::move(listener)),
        queue(device),
        pipelines(device, options.pipeline_folder) {}

  int index;
  Device device;
  Queue queue;
  Pipelines pipelines;
  WorkspacePool<Arena::Buffers> workspaces;
};

std::unique_ptr<Backend> make_backend(std::shared_ptr<Context> context, bool deterministic);

}  // namespace suri::vulkan
