#include "runtime/vetting.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os/path.h"
#include "base/watched_file.h"
#include "program/mappings.h"
#include "runtime/agreement.h"
#include "runtime/ferrying_cpu.h"
#include "runtime/probe.h"

namespace suri {
namespace {

std::string agreement_question(const ShortModel& model, const Backend& gpu) {
  std::set<std::string> lines = model.kinds;
  for (const Mapping* mapping : mappings_of(model.program)) {
    if (mapping->file() == nullptr) continue;
    std::string line = "file";
    for (const uint64_t number : mapping->file()->version()) line += format(" {}", number);
    lines.insert(line);
  }
  std::string question = "the fault of " + gpu.identity();
  for (const std::string& line : lines) question.append("\n").append(line);
  return question;
}

/// Empty if there is none.
std::string find_fault(const ShortModel& model, Backend& gpu, Backend& cpu, bool causal) {
  const Agreement agreement = compare_with_cpu(model, gpu, cpu, causal);
  for (const Mapping* mapping : mappings_of(model.program)) mapping->check_unchanged();
  if (agreement.fault) return *agreement.fault;
  if (agreement.is_complete) {
    inform("{} agrees with the CPU on this model's weights; its largest bias is {:.2f}%",
           gpu.name(), 100 * agreement.largest_bias);
  } else {
    inform("{} cannot be compared on all of this model, whose numbers overflow on the CPU too",
           gpu.name());
  }
  return "";
}

void require_agreement(const ShortModel& model, Backend& gpu, Backend& cpu, bool causal,
                       const Findings& findings) {
  bool is_new = false;
  const std::string fault = findings.answer(agreement_question(model, gpu), [&] {
    is_new = true;
    return find_fault(model, gpu, cpu, causal);
  });
  if (fault.empty()) return;
  if (is_new || findings.folder().empty()) fail("{} {}", gpu.name(), fault);
  fail("{} {} (as found earlier; delete {} to try again)", gpu.name(), fault,
       os::to_text(findings.folder()));
}

}  // namespace

void vet_gpus(const Program& model, const Placement& placement, const Devices& devices, bool causal,
              const Findings& findings) {
  Backend& cpu = *devices[kCpuDevice];
  for (Backend* gpu : gpus_of(devices)) {
    if (gpu->is_remote() || !gpu->is_gpu() || !uses_device(placement, gpu)) continue;
    probe_gpu(model, placement, *gpu, cpu, causal);
    require_agreement({model, placement, *gpu}, *gpu, cpu, causal, findings);
  }
}

void vet_ferry(const Program& model, const Placement& placement, const FerryPlan& ferry,
               Backend& cpu, bool causal, const Findings& findings) {
  if (ferry.empty()) return;
  probe_ferry(model, ferry, cpu);
  // The device under test is the CPU with a ferry that takes steps of any size.
  ShortModel shortened(model, placement, cpu);
  FerryPlan tested{ferry.gpu, ferry.slots};
  for (size_t i = 0; i < shortened.index_in_model.size(); ++i) {
    if (!ferry.least_rows.contains(shortened.index_in_model[i])) continue;
    tested.least_rows[i] = 1;
    shortened.kinds.insert("ferried " + shortened.program.instructions[i].name);
  }
  require_agreement(shortened, *make_ferrying_cpu(cpu, tested), cpu, causal, findings);
}

}  // namespace suri
