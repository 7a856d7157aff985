#include "api/gpu_choices.h"

#include "api/program_digest.h"
#include "backends/cpu/cpu.h"
#include "base/log.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "hub/settings.h"
#include "program/gpu_info.h"
#include "suri/cancel.h"

namespace suri {
namespace {

constexpr const char* kFindingsFolder = "devices";

}  // namespace

std::filesystem::path cache_subfolder(const char* name) {
  try {
    return hub::conversion_cache().parent_path() / os::to_path(name);
  } catch (const Error&) {
    return {};
  }
}

Findings verdicts_on_gpus(const LoadOptions& options) {
  // These two change the kernels, but not a back end's identity.
  return {cache_subfolder(kFindingsFolder),
          format("{} {} {}", build_digest(), options.deterministic,
                 os::environment_variable("SURI_GPU_WITHOUT").value_or(""))};
}

Timings Timings::of_this_build() {
  return {{cache_subfolder(kFindingsFolder), std::string(build_digest())},
          [](Backend& device) { return measure_speed(device); }};
}

std::unique_ptr<Backend> with_faster_kernels(
    std::unique_ptr<Backend> with_matrices,
    const std::function<std::unique_ptr<Backend>()>& open_plain, const Timings& timings) {
  std::unique_ptr<Backend> plain;
  Race race;
  try {
    race = run_race(
        timings.findings, "plain kernels against " + with_matrices->identity(),
        [&] { return timings.measure(*with_matrices); },
        [&] {
          plain = open_plain();
          return timings.measure(*plain);
        });
  } catch (const Error& error) {
    CancelScope::check();
    // The memory may be full just now. If the device is at fault, loading finds that too.
    warn("{}; so {} is not timed", error.what(), with_matrices->name());
    return with_matrices;
  }
  if (race.challenger_wins()) {
    inform(
        "{} takes {:.2f} times as long without cooperative matrices, so it does not use them; "
        "SURI_GPU_WITH=matrices overrides this",
        card_in(with_matrices->name()), race.ratio);
    return plain ? std::move(plain) : open_plain();
  }
  if (race.is_new) {
    inform(
        "{} takes {:.2f} times as long without cooperative matrices, so it uses them; "
        "SURI_GPU_WITHOUT=matrices overrides this",
        card_in(with_matrices->name()), race.ratio);
  }
  return with_matrices;
}

bool is_worth_using(Backend& integrated, const LoadOptions& options, int threads,
                    const Timings& timings) {
  if (options.gpu_layers > 0) return true;
  if (options.deterministic) {
    // A timing that is lost and made again may come out otherwise, and change the answers.
    inform(
        "with --deterministic the CPU is used, not the integrated {}; --device {} overrides this",
        integrated.name(), card_in(integrated.name()));
    return false;
  }
  const std::string question = format("{} against {} with {} threads", integrated.identity(),
                                      make_cpu_backend({})->identity(), threads);
  const Race race = run_race(
      timings.findings, question, [&] { return timings.measure(*make_cpu_backend({threads})); },
      [&] { return timings.measure(integrated); });
  if (!race.challenger_wins()) {
    inform(
        "{} takes {:.2f} times as long as the CPU, so the CPU is used; --device {} overrides this",
        integrated.name(), race.ratio, card_in(integrated.name()));
  } else if (race.is_new) {
    inform("{} takes {:.2f} times as long as the CPU, so it is used; --device cpu overrides this",
           integrated.name(), race.ratio);
  }
  return race.challenger_wins();
}

}  // namespace suri
