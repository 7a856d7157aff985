#include "cli/loading.h"

#include "base/format.h"
#include "base/os/path.h"
#include "cli/console.h"
#include "suri/error.h"

namespace suri::cli {

std::string describe(const ModelInfo& info) {
  std::string text =
      info.architecture + ", " + format_parameters(info.parameters) + " parameters, ";
  if (!info.weight_types.empty()) text += "mostly " + info.weight_types.front().first + ", ";
  return text + format_bytes(info.file_bytes);
}

std::string describe(const DevicePlan& device) {
  return format("{} {}, {} of {} free", device.layers, device.layers == 1 ? "layer" : "layers",
                format_bytes(device.bytes), format_bytes(device.free_bytes));
}

std::string describe(const Adapter& adapter) {
  return format("{}, scale {}", adapter.source, adapter.scale);
}

std::string describe(const SettingValue& number) {
  const float* real = std::get_if<float>(&number);
  return real != nullptr ? format("{}", *real) : std::to_string(std::get<int>(number));
}

Model load_model(const std::string& source, const LoadOptions& options) {
  Model model(source, options);
  const MemoryPlan& plan = model.memory();
  note("model:  " + model.info().name + " (" + describe(model.info()) + ")");
  if (model.vocabulary().can_see())
    note("vision: " + os::to_text(model.info().projector.filename()));
  for (const Adapter& adapter : options.adapters) note("LoRA:   " + describe(adapter));
  note(
      format("device: {}, {} {}; context of {} tokens", plan.device, plan.threads,
             plan.threads == 1 ? "thread" : "threads", plan.context) +
      (plan.cache_bytes > 0 ? ", with up to " + format_bytes(plan.cache_bytes) + " of cache" : ""));
  if (plan.devices.size() > 1 || !plan.devices.front().uses_system_memory) {
    for (const DevicePlan& device : plan.devices) {
      note("        " + device.name + ": " + describe(device));
    }
  }
  return model;
}

void require_generation(Model& model, const Request& defaults) {
  if (!model.can_generate()) {
    throw Error("this model is an encoder, which cannot generate text; use `suri embed`");
  }
  if (defaults.grammar.empty() && defaults.json_schema.empty()) return;
  const Request trial{.prompt = {0},
                      .max_tokens = 1,
                      .grammar = defaults.grammar,
                      .json_schema = defaults.json_schema,
                      .cache_prompt = false};
  check_finished(*model.generate(trial).finish().summary);
}

void check_finished(const Summary& summary) {
  if (summary.reason == FinishReason::error) throw Error(summary.detail);
}

}  // namespace suri::cli
