#pragma once

// The choices that are timed at the first load, and where they and the GPUs' verdicts are kept.

#include <filesystem>
#include <functional>
#include <memory>

#include "runtime/speed.h"
#include "suri/options.h"

namespace suri {

/// Within suri's cache. Empty if there is no home, and so no cache.
std::filesystem::path cache_subfolder(const char* name);

/// For `vet_gpus`.
Findings verdicts_on_gpus(const LoadOptions& options);

struct Timings {
  static Timings of_this_build();

  Findings findings;
  std::function<Speed(Backend&)> measure;
};

/// Keeps a back end that uses cooperative matrices, unless the same device is clearly faster
/// without them.
std::unique_ptr<Backend> with_faster_kernels(
    std::unique_ptr<Backend> with_matrices,
    const std::function<std::unique_ptr<Backend>()>& open_plain, const Timings& timings);

/// Whether "auto" should take an integrated GPU, and not the CPU with that many threads.
bool is_worth_using(Backend& integrated, const LoadOptions& options, int threads,
                    const Timings& timings);

}  // namespace suri
