// The identity of a model's pages on disk. It must cover all that decides their bits.

#include "api/prompt_cache.h"

#include "api/program_digest.h"
#include "base/log.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "engine/error_in.h"

namespace suri {
namespace {

constexpr uint64_t kDefaultPromptCacheBytes = uint64_t{10} << 30;

Sha256 page_identity(const Setup& setup, const Deployment& deployment, const LoadOptions& options) {
  ProgramDigest identity(ProgramDigest::Files::by_version);
  identity.add(build_digest(), setup.network.program, deployment.parts.front().placement);
  if (deployment.uses_gpu) {
    identity.add(options.deterministic, os::environment_variable("SURI_CUDA_PATHS"),
                 os::environment_variable("SURI_GPU_WITHOUT"));
  }
  if (const FerryPlan& ferry = deployment.parts.front().plan.ferry; !ferry.empty()) {
    identity.add(ferry.gpu->identity(), ferry.least_rows.size());
    for (const auto& [instruction, rows] : ferry.least_rows) identity.add(instruction, rows);
  }
  if (const Vision* vision = setup.projector.vision.get()) {
    // The host resizes pictures and merges rows, so the programs do not show all of that.
    identity.add(options.overrides, options.image_min_tokens, options.image_max_tokens);
    const auto parts = std::span(deployment.parts).last(2);
    identity.add(vision->encoder, parts[0].placement, vision->projector, parts[1].placement);
  }
  return identity.digest();
}

}  // namespace

std::optional<DiskCache::Settings> open_prompt_cache(const Setup& setup,
                                                     const Deployment& deployment,
                                                     const LoadOptions& options) {
  if (options.prompt_cache.empty() || !setup.network.predicts_tokens()) return std::nullopt;
  const uint64_t limit =
      options.prompt_cache_limit > 0 ? options.prompt_cache_limit : kDefaultPromptCacheBytes;
  std::optional<DiskCache::Settings> settings;
  const std::optional<std::string> error = error_in([&] {
    const bool is_read_only = options.prompt_cache_read_only;
    settings =
        DiskCache::Settings{PromptFolder(os::to_path(options.prompt_cache), limit, is_read_only),
                            page_identity(setup, deployment, options), is_read_only};
  });
  if (error) warn("prompts will not be kept in {}: {}", options.prompt_cache, *error);
  return settings;
}

}  // namespace suri
