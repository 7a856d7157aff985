#include "api/setup.h"

#include <strings.h>

#include <cmath>

#include "api/source.h"
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/log.h"
#include "base/machine.h"

namespace suri {
namespace {

constexpr int kMostThreads = 512;

bool is(const std::string& text, const char* word) { return strcasecmp(text.c_str(), word) == 0; }

WeightType cache_type(const std::string& name) {
  if (is(name, "f16")) return WeightType::F16;
  if (is(name, "q8_0")) return WeightType::Q8_0;
  fail("the cache type \"{}\" is not supported; use f16 or q8_0", name);
}

std::string rope_scaling(const std::string& name) {
  for (const char* known : {"", "none", "linear", "yarn"}) {
    if (is(name, known)) return known;
  }
  fail("the rope scaling \"{}\" is not supported; use none, linear or yarn", name);
}

NetworkOptions network_options(const LoadOptions& options) {
  if (options.context < 0) fail("the context is {}, but cannot be negative", options.context);
  for (const float setting : {options.rope_freq_base, options.rope_freq_scale}) {
    if (!std::isfinite(setting) || setting < 0) {
      fail("a rope frequency base or scale is {}, but should be above 0, or 0 for the model's",
           setting);
    }
  }
  return {options.context,
          cache_type(options.cache_type_k),
          cache_type(options.cache_type_v),
          options.rope_freq_base,
          options.rope_freq_scale,
          rope_scaling(options.rope_scaling),
          options.yarn_original_context};
}

/// The list of back ends.
std::unique_ptr<Backend> make_backend(const LoadOptions& options, int threads) {
  const std::string& device = options.device;
  if (is(device, "reference")) return make_reference_backend(threads);
  const bool portable = is(device, "cpu:portable");
  if (portable || is(device, "auto") || is(device, "cpu") || is(device, "none")) {
    return make_cpu_backend({threads, portable, options.mmap, options.mlock});
  }
  fail("there is no device \"{}\"; use auto, cpu, cpu:portable or reference", device);
}

}  // namespace

Setup::Setup(const Gguf& file, const LoadOptions& options)
    : threads(std::min(options.threads > 0 ? options.threads : usable_cores(), kMostThreads)),
      backend(make_backend(options, threads)) {
  const NetworkOptions wanted = network_options(options);
  network = naming(file, [&] { return build_network(file, wanted); });
  placement = naming(file, [&] { return place_whole(network.program, *backend); });
}

Plan Setup::plan(const LoadOptions& options) const {
  int context = options.context > 0 ? options.context : network.context;
  if (context > network.context && network.has_learned_positions) {
    warn("the model has only {} positions, so that is the context, not {}", network.context,
         context);
    context = network.context;
  }
  Plan plan = make_plan(network.program, placement,
                        {context, options.context == 0, network.causal, options.cache_tokens,
                         options.parallel, options.batch_tokens});
  if (plan.capacity.context > network.context) {
    warn(
        "the context of {} is longer than the {} that the model was trained for; quality may "
        "suffer",
        context, network.context);
  }
  if (plan.capacity.context < context) {
    inform("the context is reduced from {} to {} tokens, to fit in memory", context,
           plan.capacity.context);
  }
  return plan;
}

MemoryPlan Setup::report(const Plan& plan) const {
  return {.device = backend->name(),
          .threads = threads,
          .context = plan.capacity.context,
          .cache_tokens = network.causal ? (plan.capacity.pages.full - 1) * kPageTokens : 0,
          .parallel = plan.parallel,
          .batch_tokens = plan.batch_tokens,
          .weight_bytes = plan.weight_bytes,
          .workspace_bytes = plan.workspace_bytes,
          .cache_bytes = plan.cache_bytes,
          .free_bytes = plan.free_bytes};
}

}  // namespace suri
