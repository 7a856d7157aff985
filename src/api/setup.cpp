#include "api/setup.h"

#include <algorithm>
#include <set>
#include <utility>

#include "api/adapters.h"
#include "api/ferry_request.h"
#include "api/gpu_choices.h"
#include "api/ranks.h"
#include "api/source.h"
#include "backends/reference/reference.h"
#include "base/log.h"
#include "base/plain_text.h"
#include "engine/disk/disk_cache.h"
#include "engine/picture_store.h"
#include "runtime/check.h"
#include "runtime/vetting.h"

namespace suri {
namespace {

bool is(const std::string& text, const char* word) { return lower_case(text) == lower_case(word); }

WeightType cache_type(const std::string& name) {
  for (const WeightType type :
       {WeightType::F16, WeightType::BF16, WeightType::Q8_0, WeightType::Q4_0}) {
    if (lower_case(name) == lower_case(type_info(type).name)) return type;
  }
  fail("the cache type \"{}\" is not supported; use f16, bf16, q8_0 or q4_0", name);
}

std::string rope_scaling(const std::string& name) {
  for (const char* known : {"", "none", "linear", "yarn"}) {
    if (is(name, known)) return known;
  }
  fail("the rope scaling \"{}\" is not supported; use none, linear or yarn", name);
}

NetworkOptions network_options(const LoadOptions& options) {
  for (const Setting<LoadOptions>& setting : kLoadSettings) setting.check(options);
  NetworkOptions wanted{options, cache_type(options.cache_type_k),
                        cache_type(options.cache_type_v)};
  wanted.rope_scaling = rope_scaling(options.rope_scaling);
  return wanted;
}

Network network_of(const Gguf& file, const NetworkOptions& options) {
  return naming(file, [&] { return build_network(file, options); });
}

/// Of the matrices that were decoded or rearranged in building. Each has a mapping to itself,
/// whereas a file's mapping starts with a header.
uint64_t bytes_of_made_matrices(std::span<const Program* const> programs) {
  std::set<const Mapping*> seen;
  uint64_t bytes = 0;
  for (const Program* program : programs) {
    for (const Instruction& instruction : program->instructions) {
      for (const WeightId id : operands(instruction.operation).matrices) {
        const Weight& weight = program->weights[id];
        if (weight.file && weight.data == weight.file->data() &&
            seen.insert(weight.file.get()).second) {
          bytes += weight.file->bytes().size();
        }
      }
    }
  }
  return bytes;
}

}  // namespace

Setup::Setup(const Gguf& file, const LoadOptions& options)
    : options_(options_in_job(options)), devices_(options_) {
  NetworkOptions wanted = network_options(options);
  projector = open_projector(file, options, [&](const Vision& vision) {
    wanted.sight = vision.sight;
    network = network_of(file, wanted);
    if (!network.predicts_tokens()) fail("only a model that generates text can take images");
  });
  if (!projector.vision) {
    wanted.sight.reset();
    network = network_of(file, wanted);
    // Only now is it known that the fault was not the model's own.
    if (!projector.problem.empty()) warn("the model will not take images: {}", projector.problem);
  }
  apply_adapters(network, file, options);
  if (options.context > network.context && network.has_fixed_context) {
    warn("the model has only {} positions, so that is the context, not {}", network.context,
         options.context);
  } else if (options.context > network.default_context) {
    warn(
        "the context of {} is longer than the {} that the model was trained for; quality may "
        "suffer",
        options.context, network.default_context);
  }
  open_enough_gpus();
}

void Setup::open_enough_gpus() {
  devices_.open_enough([&](const Devices& devices) {
    try {
      return gpus_hold_all(programs(), devices, request());
    } catch (const Error&) {
      return false;  // the plan meets the same failure, and reports it
    }
  });
}

void Setup::add_draft_model(const Gguf& file) {
  const NetworkOptions wanted = network_options(options_);
  draft_network =
      network_of(file, {{.context = request().context}, wanted.key_type, wanted.value_type});
  open_enough_gpus();
}

void Setup::add_predictor(const Gguf& file) {
  draft_network = naming(file, [&] {
    if (is_assistant(file)) return build_assistant(file, network_options(options_), network);
    Network predictor = build_predictor(file, network_options(options_));
    const auto width_of = [](const Program& program) {
      return program.values[program.hidden.value()].width;
    };
    if (width_of(predictor.program) != width_of(network.program))
      fail("its prediction layer is for a model of another width");
    return predictor;
  });
  open_enough_gpus();
}

void Setup::join_job() {
  if (options_.job != nullptr) ranks_ = join_ranks(network.program, options_, devices_);
}

std::vector<const Program*> Setup::programs() const {
  std::vector programs = {&network.program};
  if (draft_network) programs.push_back(&draft_network->program);
  if (const Vision* vision = projector.vision.get()) {
    programs.insert(programs.end(), {&vision->encoder, &vision->projector});
  }
  return programs;
}

PlanRequest Setup::request() const {
  const int context = options_.context > 0 ? options_.context : network.default_context;
  PlanRequest::Seeing seeing;
  if (const Vision* vision = projector.vision.get()) {
    seeing = {.program_rows = PictureEncoder::program_rows(*vision),
              .may_use_gpu = options_.projector_on_gpu,
              .host_bytes = PictureStore::host_bytes(*vision),
              .largest_span = vision->sight.largest_part};
  }
  const bool keeps_prompts = !options_.prompt_cache.empty() && network.predicts_tokens();
  return {.context = network.has_fixed_context ? std::min(context, network.context) : context,
          .may_shrink = options_.context == 0,
          .causal = network.causal,
          .cache_tokens = options_.cache_tokens,
          .parallel = options_.parallel,
          .batch_tokens = options_.batch_tokens,
          .gpu_layers = options_.gpu_layers,
          .cpu_expert_layers = options_.cpu_expert_layers,
          .vram_limit = options_.vram_limit,
          .ram_limit = options_.ram_limit,
          .may_stream = options_.mmap && !options_.mlock,
          .made_bytes = bytes_of_made_matrices(programs()),
          .disk_buffer_bytes = keeps_prompts ? DiskCache::host_bytes(network.program) : 0,
          .seeing = seeing,
          .shares = devices_.shares,
          .ferry = devices_.backends.size() > 1 ? ferry_request(options_) : FerryRequest(),
          .ranks = ranks_};
}

void Setup::leave_out_crowding_projector() {
  if (!projector.vision || asks_for_projector(options_)) return;
  enum class Fit { refused, streamed, whole };
  const auto fit = [&] {
    try {
      return plan().streamed_bytes > 0 ? Fit::streamed : Fit::whole;
    } catch (const PlanRefusal&) {
      return Fit::refused;
    }
  };
  const Fit seeing = fit();
  if (seeing == Fit::whole) return;
  // A network that could take pictures is as good as any for text.
  Projector own = std::exchange(projector, {});
  if (fit() > seeing) {
    warn(
        "the model will not take images: there is no room for its projector; --image-max-tokens "
        "makes it smaller, and --no-mmproj hides this warning");
  } else {
    projector = std::move(own);
  }
}

MemoryPlan Setup::plan() const {
  MemoryPlan memory =
      plan_with_fallback(programs(), devices_.get(), request(), devices_.automatic).memory;
  memory.threads = devices_.threads;
  return memory;
}

Deployment Setup::load(Profiler* profiler) {
  Deployment deployment = load_deployment(
      programs(), devices_.get(), request(),
      {devices_.automatic, options_.progress, profiler, verdicts_on_gpus(options_)});
  deployment.memory.threads = devices_.threads;
  // An open GPU holds memory.
  auto& backends = devices_.backends;
  const auto is_idle = [&](const auto& gpu) {
    return !uses_device(deployment.parts.front().placement, gpu.get());
  };
  backends.erase(std::remove_if(backends.begin() + 1, backends.end(), is_idle), backends.end());
  return deployment;
}

std::vector<OperationCheck> Setup::check(std::span<const Token> tokens) const {
  if (options_.job != nullptr) fail("a job cannot be checked as one; check each host by itself");
  // One operation is loaded at a time, so the CPU can check a model that it has no room for.
  const Devices devices = devices_.get();
  const std::vector<const Program*> all = programs();
  std::vector<Placement> placements;
  placements.reserve(all.size());
  for (const Program* program : all)
    placements.push_back(place_whole(*program, *devices[kCpuDevice]));
  std::vector<FerryPlan> ferries(all.size());
  if (devices.size() > 1) {
    const Deployment deployment = plan_deployment(all, devices, request());
    for (size_t i = 0; i < all.size(); ++i) placements[i] = deployment.parts[i].placement;
    ferries.front() = deployment.parts.front().plan.ferry;
    if (!deployment.uses_gpu) {
      const std::string problem = format("no part of the model fits on {}", gpu_names(devices));
      if (!devices_.automatic) fail("{}, so it cannot be checked", problem);
      warn("{}, so only the CPU is checked", problem);
    }
    for (const Backend* gpu : gpus_of(devices)) {
      if (!deployment.uses_gpu || uses_device(placements.front(), gpu)) continue;
      const std::string problem = format("{} gets no part of the model", gpu->name());
      if (!devices_.automatic) fail("{}, so it cannot be checked", problem);
      warn("{}, so it is not checked", problem);
    }
    for (const DevicePlan& device : deployment.memory.devices) {
      inform("checking {} of {} layers on {}", device.layers, count_layers(network.program),
             device.name);
    }
    if (const FerryPlan& ferry = ferries.front(); !ferry.empty()) {
      inform("checking {} of the CPU's operations on {} too, which long prompts ferry there",
             ferry.least_rows.size(), ferry.gpu->name());
    }
  }
  const auto reference = make_reference_backend(devices_.threads);
  std::vector<OperationCheck> checks;
  for (size_t i = 0; i < all.size(); ++i) {
    const bool causal = i == 0 && network.causal;
    const bool is_for_pictures = request().for_pictures(i, all.size()).has_value();
    for (OperationCheck& check : check_device(*all[i], tokens, causal, placements[i], *reference,
                                              options_.progress, ferries[i])) {
      if (is_for_pictures) check.name.insert(0, "projector/");
      checks.push_back(std::move(check));
    }
    // Operations that run alone never reach the kernels that fuse them, as the probe's do. It stops
    // at the first error, so it must not hide a table that shows them all.
    if (std::ranges::none_of(checks, &OperationCheck::diverges)) {
      vet_gpus(*all[i], placements[i], devices, causal, {});
      vet_ferry(*all[i], placements[i], ferries[i], *devices[kCpuDevice], causal, {});
    }
  }
  return checks;
}

}  // namespace suri
