#include "cli/loading.h"

#include "cli/console.h"
#include "suri/error.h"

namespace suri::cli {

std::string describe(const ModelInfo& info) {
  std::string text =
      info.architecture + ", " + format_parameters(info.parameters) + " parameters, ";
  if (!info.weight_types.empty()) text += info.weight_types.front().first + ", ";
  return text + format_bytes(info.file_bytes);
}

Model load_model(const std::string& source, const LoadOptions& options) {
  Model model(source, options);
  const MemoryPlan& plan = model.memory();
  note("model:  " + model.info().name + " (" + describe(model.info()) + ")");
  note(format("device: %s, %d %s; context of %d tokens, with up to %s of cache",
              plan.device.c_str(), plan.threads, plan.threads == 1 ? "thread" : "threads",
              plan.context, format_bytes(plan.cache_bytes).c_str()));
  return model;
}

void check_finished(const Summary& summary) {
  if (summary.reason == FinishReason::error) throw Error(summary.detail);
}

}  // namespace suri::cli
