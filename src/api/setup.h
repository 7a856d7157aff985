#pragma once

#include <optional>
#include <span>
#include <vector>

#include "api/devices.h"
#include "api/projector.h"
#include "models/network.h"
#include "runtime/deployment.h"
#include "suri/options.h"

namespace suri {

/// What the options and a file come to, before any large memory is taken.
class Setup {
 public:
  Setup(const Gguf& file, const LoadOptions& options);

  /// Each sets `draft_network`, which is planned together with the model and shares its devices.
  /// The second takes the file's prediction layer, or an assistant.
  void add_draft_model(const Gguf& file);
  void add_predictor(const Gguf& file);

  /// Adds the devices of the other ranks, if the options have a job. The programs must be complete.
  void join_job();

  /// Drops a projector that nobody asked for, with a warning, if only that lets the model load, or
  /// keeps all its weights in memory.
  void leave_out_crowding_projector();

  /// These throw if the model cannot fit. The deployment must not outlive this object.
  MemoryPlan plan() const;
  Deployment load(Profiler* profiler);
  /// Checks each operation on the device that loading would give it. The projector's come last, and
  /// their names start with "projector/".
  std::vector<OperationCheck> check(std::span<const Token> tokens) const;

  const OpenDevices& devices() const { return devices_; }

  Network network;
  std::optional<Network> draft_network;
  Projector projector;

 private:
  /// Wakes more GPUs, if the programs so far need them.
  void open_enough_gpus();
  std::vector<const Program*> programs() const;
  PlanRequest request() const;

  LoadOptions options_;
  OpenDevices devices_;
  PlanRequest::Ranks ranks_;
};

}  // namespace suri
