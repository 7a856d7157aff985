#include "base/format.h"
#include "base/os/path.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "suri/model.h"

namespace suri::cli {
namespace {

void print_row(const std::string& name, const std::string& value, int width = 14) {
  print(format("  {:<{}} {}\n", printable(name), width, printable(value)));
}

void print_model(const ModelInfo& info, const std::vector<Adapter>& adapters) {
  std::string types;
  for (const auto& [type, count] : info.weight_types) {
    types += format("{}{} {}", types.empty() ? "" : ", ", count, type);
  }
  print("Model\n");
  print_row("file", os::to_text(info.path));
  print_row("name", info.name);
  print_row("architecture", info.architecture);
  print_row("parameters", format_parameters(info.parameters));
  print_row("size", format_bytes(info.file_bytes));
  print_row("tensors", types);
  if (!info.projector.empty()) {
    print_row("projector",
              info.projector == info.path ? "in that file" : os::to_text(info.projector));
  }
  for (const Adapter& adapter : adapters) print_row("adapter", describe(adapter));
  print("\nMetadata\n");
  for (const auto& [key, value] : info.metadata) print_row(key, value, 42);
}

void print_plan(const MemoryPlan& plan, const LoadOptions& options) {
  print("\nMemory plan\n");
  print_row("device", plan.device);
  print_row("threads", std::to_string(plan.threads));
  print_row("context", format("{} tokens", plan.context));
  print_row("step", format("up to {} tokens of {} requests", plan.batch_tokens, plan.parallel));
  print_row("weights", format_bytes(plan.weight_bytes));
  if (plan.streamed_bytes > 0) {
    print_row("streamed", format_bytes(plan.streamed_bytes) +
                              " of weights do not fit, and are read from the file at every step");
  }
  print_row("workspace", format_bytes(plan.workspace_bytes));
  if (plan.cache_tokens > 0) {
    const bool is_stated = options.context > 0 || options.cache_tokens > 0;
    print_row("KV cache",
              format("{} for {} tokens; {}", format_bytes(plan.cache_bytes), plan.cache_tokens,
                     is_stated ? "any on the CPU is taken as it is used"
                               : "it is taken in steps, as it is needed"));
  }
  print_row("total", format_bytes(plan.weight_bytes + plan.workspace_bytes + plan.cache_bytes));
  print_row("free", format_bytes(plan.free_bytes));
  print("\nDevices\n");
  for (const DevicePlan& device : plan.devices) print_row(device.name + ":", describe(device), 0);
}

}  // namespace

void info_command(const Arguments& arguments) {
  // The metadata comes first, since it is most wanted for a model that cannot be planned.
  const ModelInfo info = Model::inspect(arguments.model, arguments.load);
  print_model(info, arguments.load.adapters);
  print_plan(Model::plan(os::to_text(info.path), arguments.load), arguments.load);
}

}  // namespace suri::cli
