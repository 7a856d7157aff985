#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "suri/log.h"
#include "suri/setting.h"

#pragma GCC visibility push(default)
namespace suri {

class Job;

/// A LoRA adapter.
struct Adapter {
  /// A GGUF file, a PEFT folder or "owner/repo".
  std::string source;
  /// Multiplies its effect, in requests that give no scales of their own.
  float scale = 1;
};

struct LoadOptions {
  /// "auto", "cpu" (also "none"), "cpu:NAME" for one instruction set, "cuda[:N]", "vulkan[:N]",
  /// "opencl[:N]" or "reference"; or several GPUs with commas between them.
  std::string device = "auto";
  /// Zero is the number of physical cores that this process may use.
  int threads = 0;
  /// The most tokens in one sequence. Zero is the model's own limit, reduced to what fits.
  int context = 0;
  /// Tokens of KV cache that all sequences share, when that should be more than the default.
  int cache_tokens = 0;
  /// The most requests that run together; the others wait. Zero or less is the default.
  int parallel = 0;
  /// A hint for the most tokens in one step. No value fails or changes a result.
  int batch_tokens = 0;
  /// How the KV cache holds keys and values: "f16", "bf16", "q8_0" or "q4_0".
  std::string cache_type_k = "f16";
  std::string cache_type_v = "f16";
  /// False copies every weight into memory, so that none is read from the file later.
  bool mmap = true;
  /// Ask the system to keep the weights in memory.
  bool mlock = false;
  /// Time each operation, for `Model::take_profile`.
  bool profile = false;
  /// Metadata to replace, each "KEY=TYPE:VALUE" with the type int, float, bool or str.
  std::vector<std::string> overrides;
  /// Empty or zero keeps the model's value, in these four. The scaling is "none", "linear" or
  /// "yarn".
  std::string rope_scaling;
  int yarn_original_context = 0;
  float rope_freq_base = 0;
  float rope_freq_scale = 0;
  /// Jinja source, or a name such as "chatml", to use in place of the model's chat templates.
  std::string chat_template;
  /// Follows downloading, converting and loading.
  Progress progress;

  /// The last this many layers run on the GPU, and the others on the CPU; the output matrix counts
  /// as the last. Negative is as many as fit.
  int gpu_layers = -1;
  /// The experts of the first this many layers stay on the CPU. Negative is every layer.
  int cpu_expert_layers = 0;
  /// The most bytes to plan for on each GPU, and in the system's memory. Zero is whatever is free.
  uint64_t vram_limit = 0;
  uint64_t ram_limit = 0;
  /// On a GPU too, give the same answer whatever is cached and whatever else is running.
  bool deterministic = false;

  /// The most tokens to guess ahead and check in one step. Zero turns speculative decoding off,
  /// and -1 is the default. It never changes an answer that is otherwise repeatable.
  int draft_tokens = -1;
  /// A smaller model with the same vocabulary, to make the guesses. Without one they come from the
  /// model's own prediction layer, or else are looked up in the sequence so far.
  std::string draft_model;

  /// `overrides` is meant for several models, so it may hold keys of other architectures.
  bool overrides_are_shared = false;

  // Defaults for each `ChatRequest`.
  /// "on", "off", or "auto", which is on for a model whose template shows that it can think.
  std::string reasoning = "auto";
  /// A level for the template, such as "low". "none" turns thinking off.
  std::string reasoning_effort;
  /// The most tokens that a reply may think for. Zero turns thinking off, and -1 is no limit.
  int reasoning_budget = -1;
  /// "auto" or "deepseek" keeps reasoning apart, "none" leaves it in the content with its tags, and
  /// "deepseek-legacy" does both.
  std::string reasoning_format = "auto";
  /// Variables for the template, as a JSON object.
  std::string chat_template_kwargs;

  /// False leaves out the part of a model that reads images, which is called its projector.
  bool vision = true;
  /// A projector's file or "owner/repo". Empty is the one that comes with the model, if any does.
  std::string projector;
  /// False keeps the projector on the CPU, even if the GPU has room for it.
  bool projector_on_gpu = true;
  /// For models whose images vary in size: the fewest and the most tokens that one becomes. Zero
  /// is the default.
  int image_min_tokens = 0;
  int image_max_tokens = 0;

  std::vector<Adapter> adapters;

  /// A folder that keeps computed prompts for later, and for other processes. Empty is none.
  std::string prompt_cache;
  /// The most bytes in it. Zero is 10 GiB.
  uint64_t prompt_cache_limit = 0;
  /// Use the prompts that are there, and add none.
  bool prompt_cache_read_only = false;

  // These number the GPUs that `device` stands for, from 0.
  /// Each GPU's share of the layers, such as "3,1". Empty leaves that to suri.
  std::string tensor_split;
  /// The GPU to use first. -1 leaves that to suri.
  int main_gpu = -1;
  /// "layer" lets GPUs share a model's layers, and "none" keeps to one.
  std::string split_mode = "layer";

  /// If it is not null, the layers are spread over its ranks. It must outlive the model.
  const Job* job = nullptr;
  /// In long prompts, a GPU also multiplies by the weights that it had no room for.
  bool op_offload = true;
};

// clang-format off
inline constexpr Setting<LoadOptions> kLoadSettings[] = {
    {"threads", &LoadOptions::threads, "-t --threads", "Threads (default -1: one a physical core)"},
    {"context", &LoadOptions::context, "-c --ctx-size --contextsize",
     "Tokens of context (default 0: the model's, or what fits)", {0}},
    {"cache_tokens", &LoadOptions::cache_tokens, "--cache-tokens",
     "Tokens of KV cache for all requests (default 0: automatic)", {0}},
    {"cache_type_k", &LoadOptions::cache_type_k, "-ctk --cache-type-k",
     "Keys in the KV cache: f16 (default), bf16, q8_0 or q4_0"},
    {"cache_type_v", &LoadOptions::cache_type_v, "-ctv --cache-type-v",
     "Values in the KV cache: f16 (default), bf16, q8_0 or q4_0"},
    {"prompt_cache", &LoadOptions::prompt_cache, "--cache-dir --slot-save-path",
     "A folder that keeps computed prompts across restarts"},
    {"prompt_cache_limit", &LoadOptions::prompt_cache_limit, "--cache-dir-limit",
     "The most that it holds (default 10G)"},
    {"prompt_cache_read_only", &LoadOptions::prompt_cache_read_only, "--prompt-cache-ro",
     "Use the prompts in that folder, and add none"},
    {"parallel", &LoadOptions::parallel, "-np --parallel",
     "Requests that run together (default -1: automatic)"},
    {"batch_tokens", &LoadOptions::batch_tokens, "", "A hint for the tokens in one step"},
    {"draft_model", &LoadOptions::draft_model, "", "A smaller model that guesses ahead"},
    {"draft_tokens", &LoadOptions::draft_tokens, "--draft-max --draft --draft-n",
     "Tokens to guess ahead (default -1: automatic; 0 is off)", {-1}},
    {"mlock", &LoadOptions::mlock, "--mlock", "Ask the system to keep the weights in memory"},
    {"mmap", &LoadOptions::mmap, "--no-mmap", "Copy every weight into memory"},
    {"rope_freq_base", &LoadOptions::rope_freq_base, "--rope-freq-base",
     "Replace the model's rotary base", {0}},
    {"rope_freq_scale", &LoadOptions::rope_freq_scale, "--rope-freq-scale",
     "Multiply positions by this", {0}},
    {"rope_scaling", &LoadOptions::rope_scaling, "--rope-scaling", "none, linear or yarn"},
    {"yarn_original_context", &LoadOptions::yarn_original_context, "--yarn-orig-ctx",
     "The context that YaRN extends", {0}},
    {"device", &LoadOptions::device, "-dev --device",
     "auto, cpu, cuda[:N], vulkan[:N] or opencl[:N]; see `suri devices`"},
    {"tensor_split", &LoadOptions::tensor_split, "-ts --tensor-split",
     "Each GPU's share of the layers, such as 3,1"},
    {"main_gpu", &LoadOptions::main_gpu, "-mg --main-gpu",
     "The GPU to use first (default -1: the largest)", {-1}},
    {"split_mode", &LoadOptions::split_mode, "-sm --split-mode",
     "layer (default) lets GPUs share a model, and none keeps to one"},
    {"gpu_layers", &LoadOptions::gpu_layers, "", "Layers on the GPU (default -1: what fits)"},
    {"cpu_expert_layers", &LoadOptions::cpu_expert_layers, "",
     "Layers whose experts stay on the CPU (-1 is all)"},
    {"op_offload", &LoadOptions::op_offload, "--no-op-offload",
     "Do not send the CPU's weights through the GPU for long prompts"},
    {"vram_limit", &LoadOptions::vram_limit, "--vram-limit",
     "The most memory to plan for on each GPU, such as 6G"},
    {"ram_limit", &LoadOptions::ram_limit, "--ram-limit", "The most system memory to plan for"},
    {"deterministic", &LoadOptions::deterministic, "--deterministic",
     "On a GPU too, the same answer whatever else runs"},
    {"reasoning", &LoadOptions::reasoning, "-rea --reasoning",
     "Whether a chat model thinks: on, off or auto (default)"},
    {"reasoning_effort", &LoadOptions::reasoning_effort, "--reasoning-effort",
     "A level for the chat template, such as low or high"},
    {"reasoning_budget", &LoadOptions::reasoning_budget, "--reasoning-budget",
     "The most tokens of thinking (default -1: no limit)", {-1}},
    {"reasoning_format", &LoadOptions::reasoning_format, "--reasoning-format",
     "auto or deepseek (apart), none (in the content), or deepseek-legacy"},
    {"chat_template_kwargs", &LoadOptions::chat_template_kwargs, "--chat-template-kwargs",
     "Variables for the chat template, as a JSON object"},
    {"vision", &LoadOptions::vision, "--no-mmproj", "Leave out the projector, which reads images"},
    {"projector", &LoadOptions::projector, "-mm --mmproj",
     "The projector's file (default: the one that comes with the model)"},
    {"projector_on_gpu", &LoadOptions::projector_on_gpu, "--no-mmproj-offload",
     "Keep the projector on the CPU"},
    {"image_min_tokens", &LoadOptions::image_min_tokens, "--image-min-tokens",
     "The fewest tokens for an image, where that can vary", {0}},
    {"image_max_tokens", &LoadOptions::image_max_tokens, "--image-max-tokens",
     "The most tokens for an image, where that can vary", {0}},
};
// clang-format on

struct DeviceInfo {
  /// As `LoadOptions::device` takes it, such as "vulkan:0".
  std::string name;
  std::string description;
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  /// The one that "auto" tries first.
  bool preferred = false;
  /// Why it cannot be used, or empty.
  std::string problem;
};

/// One device's part of a `MemoryPlan`.
struct DevicePlan {
  std::string name;
  /// The layers whose attention it runs.
  int layers = 0;
  /// Weights, workspace and a full KV cache.
  uint64_t bytes = 0;
  uint64_t free_bytes = 0;
  /// True for the CPU, and for a GPU that has no memory of its own.
  bool uses_system_memory = true;
};

/// What a loaded model takes, worked out before any of it is taken.
struct MemoryPlan {
  std::string device;
  int threads = 0;
  int context = 0;
  int cache_tokens = 0;
  int parallel = 0;
  int batch_tokens = 0;
  /// Repacked copies included.
  uint64_t weight_bytes = 0;
  uint64_t workspace_bytes = 0;
  /// The KV cache when it is full. It is taken as it is used.
  uint64_t cache_bytes = 0;
  uint64_t free_bytes = 0;
  /// Weights that do not fit in memory, and are read from the file at every step, which is slow.
  uint64_t streamed_bytes = 0;
  /// A draft model's needs are included here and above.
  std::vector<DevicePlan> devices;
  /// Whether a projector is included too.
  bool has_projector = false;
};

/// The work of one kind of operation, summed over layers and steps.
struct OperationProfile {
  std::string name;
  uint64_t calls = 0;
  double seconds = 0;
  /// Weights, KV and activations that the operation has to read or write.
  double bytes = 0;
  double multiply_adds = 0;
};

/// How far a device's result for one operation is from the reference's, given the same inputs.
struct OperationCheck {
  /// -1 outside the layers.
  int layer = -1;
  /// Such as "ffn_down" and "Linear".
  std::string name;
  std::string kind;
  /// The length of the difference over the length of the result, less any residual.
  double error = 0;
  double tolerance = 0;

  bool diverges() const { return !(error <= tolerance); }
};

}  // namespace suri
#pragma GCC visibility pop
