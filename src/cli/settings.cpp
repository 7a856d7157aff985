#include "cli/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/format.h"
#include "base/os/file_system.h"
#include "base/os/process.h"
#include "base/plain_text.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "server/protocols/sampler_order.h"

namespace suri::cli {
namespace {

Setter logit_bias(std::vector<std::pair<Token, float>>& target) {
  return [&target](const std::string& value) {
    const size_t sign = std::min(value.find_first_of("+-"), value.size());
    try {
      target.emplace_back(parse_int(value.substr(0, sign), 0), parse_float(value.substr(sign)));
    } catch (const UsageError&) {
      throw UsageError("a token id and a signed bias, such as 15043+1 or 15043-inf");
    }
  };
}

Setter sequence_breaker(std::vector<std::string>& target) {
  return [&target, first = true](const std::string& value) mutable {
    if (std::exchange(first, false) || value == "none") target.clear();
    if (value != "none") target.push_back(value);
  };
}

std::vector<SamplerStep> sampler_steps(const std::vector<std::string>& names) {
  std::vector<SamplerStep> steps;
  for (const std::string& name : names) {
    if (name == "adaptive_p") continue;  // which does nothing without --adaptive-target
    const std::optional<SamplerStep> step = find_sampler_step(name);
    if (!step) {
      throw UsageError(
          "penalties, dry, top_n_sigma, top_k, top_a, tfs_z, typ_p, top_p, min_p, xtc and "
          "temperature, with ; between them (or in --sampler-seq, the letters edskfypmxt)");
    }
    if (std::ranges::count(steps, *step) == 0) steps.push_back(*step);
  }
  return steps;
}

Setter samplers_by_name(Arguments& arguments) {
  return [&arguments](std::string names) {
    std::ranges::replace(names, ',', ';');
    arguments.sampler_order = sampler_steps(split_words(names, ';'));
  };
}

Setter samplers_by_letter(Arguments& arguments) {
  return [&arguments](const std::string& letters) {
    std::vector<std::string> names;
    for (const char letter : letters) names.emplace_back(server::sampler_of_letter(letter));
    arguments.sampler_order = sampler_steps(names);
  };
}

Setter overrides(std::vector<std::string>& target) {
  return [&target](const std::string& value) {
    // Commas separate overrides, except for those inside a string, which no KEY=TYPE: follows.
    const size_t first = target.size();
    for (const std::string& part : split(value, ',')) {
      if (target.size() == first || part.find(':', part.find('=')) != std::string::npos) {
        target.push_back(part);
      } else {
        target.back() += "," + part;
      }
    }
  };
}

void add_adapter(const std::string& source, float scale, Arguments& arguments) {
  if (source.empty()) throw UsageError("names that are not empty");
  arguments.load.adapters.push_back({source, scale});
}

Setter adapters(Arguments& arguments) {
  return [&arguments](const std::string& value) {
    for (const std::string& source : split_names(value)) add_adapter(source, 1, arguments);
  };
}

Setter scaled_adapters(Arguments& arguments) {
  return [&arguments](const std::string& value) {
    // A comma that no scale comes before is part of a name.
    std::string item;
    for (const std::string& part : split(value, ',')) {
      item += part;
      const size_t colon = item.rfind(':');
      const std::string scale = colon == std::string::npos ? "" : item.substr(colon + 1);
      if (is_number(scale) && std::isfinite(parse_float(scale))) {
        add_adapter(std::exchange(item, "").substr(0, colon), parse_float(scale), arguments);
      } else {
        item += ',';
      }
    }
    if (value.empty() || !item.empty())
      throw UsageError("an adapter and a finite scale, such as style.gguf:0.5");
  };
}

/// llama.cpp's flag names a file. One that it has written stays as it is, and gets a neighbour.
Setter prompt_cache_beside_file(std::string& folder) {
  return [&folder](const std::string& name) {
    std::error_code unreadable;
    folder = os::is_regular_file(os::to_path(name), unreadable) ? name + ".suri" : name;
  };
}

/// The smallest positive hint wins, and anything else is no hint.
Setter batch_hint(Arguments& arguments) {
  return [&arguments](const std::string& value) {
    int hint = 0;
    std::from_chars(value.data(), value.data() + value.size(), hint);
    if (hint <= 0 || hint > arguments.least_batch_hint) return;
    arguments.load.batch_tokens = arguments.least_batch_hint = hint;
  };
}

/// No value fails, so that a command written for another program still runs.
int parse_gpu_layers(const std::string& text) {
  constexpr int kAutomatic = -1;
  if (upper_case(text) == "AUTO") return kAutomatic;
  if (upper_case(text) == "ALL") return INT_MAX;
  char* end = nullptr;
  const long long layers = std::strtoll(text.c_str(), &end, 10);
  if (text.empty() || *end != '\0') {
    note("suri: warning: --gpu-layers takes a number, auto or all, not \"" + text +
         "\"; using auto");
    return kAutomatic;
  }
  // To llama.cpp, -2 is all.
  return layers < kAutomatic || layers > INT_MAX ? INT_MAX : static_cast<int>(layers);
}

void store(const Setting<LoadOptions>& setting, const SettingValue& value, Arguments& arguments) {
  setting.set(arguments.load, value);
}

/// It is kept apart, since it must hold against a model's own even at its usual value.
void store(const SamplingSetting& setting, const SettingValue& value, Arguments& arguments) {
  arguments.sampling_choices.emplace_back(&setting, value);
}

/// The flags of a table's rows, and then `others`.
std::vector<Flag> flags_of(const auto& table, Arguments& arguments,
                           const std::vector<Flag>& others) {
  // By the type of a `SettingValue`.
  constexpr std::string_view kValueNames[] = {"", "N", "X", "SIZE", "NAME"};
  std::vector<Flag> flags;
  for (const auto& setting : table) {
    if (setting.flags.empty()) continue;
    const SettingValue usual = setting.default_value();
    const auto read = [&setting, &arguments, usual](const std::string& text) {
      const bool* is_on = std::get_if<bool>(&usual);
      const std::optional<SettingValue> value = is_on != nullptr ? !*is_on : setting.parse(text);
      if (!value) throw UsageError(setting.expected());
      store(setting, *value, arguments);
    };
    flags.push_back({setting.flags, kValueNames[usual.index()], setting.help, read});
  }
  flags.insert(flags.end(), others.begin(), others.end());
  return flags;
}

void read_variables(const auto& table, Arguments& arguments) {
  for (const auto& setting : table) {
    const std::string variable = "SURI_" + upper_case(setting.name);
    const std::string text = os::environment_variable(variable.c_str()).value_or("");
    if (text.empty()) continue;
    const std::optional<SettingValue> value = setting.parse(text);
    if (!value) {
      throw UsageError(format("{} takes {}, not \"{}\"", variable, setting.expected(), text));
    }
    store(setting, *value, arguments);
  }
}

}  // namespace

FlagGroup load_flags(Arguments& arguments) {
  using Text = const std::string&;
  LoadOptions& load = arguments.load;
  const auto stretch = [&load](Text text) {
    const float factor = parse_float(text);
    load.rope_freq_scale = factor == 0 ? 0 : 1 / factor;
  };
  const std::vector<Flag> others = {
      {"-ngl --gpu-layers --n-gpu-layers --gpulayers", "N",
       "Layers on the GPU, or all (default auto: what fits)",
       [&load](Text layers) { load.gpu_layers = parse_gpu_layers(layers); }},
      {"-cmoe --cpu-moe", "", "Keep every layer's experts on the CPU",
       [&load](Text) { load.cpu_expert_layers = -1; }},
      {"-ncmoe --n-cpu-moe", "N", "The same for the first N layers",
       [&load](Text layers) { load.cpu_expert_layers = parse_int(layers, 0); }},
      {"-ot --override-tensor", "PATTERN=CPU", "The same, for the experts whose names match",
       [&arguments](Text rules) { arguments.tensor_placements.push_back(rules); }},
      {"-b --batch-size --blasbatchsize", "N", "A hint for the tokens in one step",
       batch_hint(arguments)},
      {"-ub --ubatch-size", "N", "The same; the smaller hint wins", batch_hint(arguments)},
      {"-fa --flash-attn", "[on|off]", "Accepted; attention is always tiled", [](Text) {}},
      {"-md --model-draft", "MODEL", "A smaller model that guesses ahead",
       [&load](Text model) { load.draft_model = model; }, "draft model"},
      {"--prompt-cache", "NAME", "The same as --cache-dir",
       prompt_cache_beside_file(load.prompt_cache)},
      {"--prompt-cache-all", "", "", [](Text) {}},
      {"--lora", "ADAPTER,...", "A LoRA adapter: a GGUF file, a PEFT folder or owner/repo",
       adapters(arguments)},
      {"--lora-scaled", "ADAPTER:X,...", "The same, with its effect multiplied by X",
       scaled_adapters(arguments)},
      {"--lora-init-without-apply", "", "Start with every adapter's scale at 0",
       [&arguments](Text) { arguments.adapter_factor = 0; }},
      {"--mmproj-auto", "", "", [&load](Text) { load.vision = true; }},
      {"--no-mmproj-auto", "", "", [&load](Text) { load.vision = false; }},
      {"--mmproj-offload", "", "", [&load](Text) { load.projector_on_gpu = true; }},
      {"--op-offload", "", "", [&load](Text) { load.op_offload = true; }},
      {"--mmap", "", "", [&load](Text) { load.mmap = true; }},
      {"--override-kv", "KEY=TYPE:VALUE", "Replace metadata; TYPE is int, float, bool or str",
       overrides(load.overrides)},
      {"--rope-scale", "X", "Divide positions by X", stretch},
  };
  std::vector<Flag> flags = flags_of(kLoadSettings, arguments, others);
  const auto flag_of = [&flags](std::string_view setting) -> Flag& {
    return *std::ranges::find(flags, find_setting(kLoadSettings, setting)->flags, &Flag::names);
  };
  Flag& projector = flag_of("projector");
  projector.value = "FILE";
  projector.only_one = "projector";
  flag_of("tensor_split").value = "X ...";  // KoboldCpp's shares are words of their own
  return {"Loading", std::move(flags)};
}

FlagGroup sampling_flags(Arguments& arguments) {
  using Text = const std::string&;
  Request& request = arguments.request;
  const auto stop = [&request](Text value) {
    if (!value.empty()) request.stop.push_back(value);
  };
  const std::vector<Flag> others = {
      {"--samplers", "NAME;...", "The only samplers to use, in order, such as top_k;temperature",
       samplers_by_name(arguments)},
      {"--sampler-seq --sampling-seq", "LETTERS", "", samplers_by_letter(arguments)},
      {"--dry-sequence-breaker", "TEXT", "Replaces \\n : \" *; repeatable, or none",
       sequence_breaker(request.sampling.dry_sequence_breakers)},
      {"-l --logit-bias", "ID+X", "Add to a token's logit; ID-inf bans it; repeatable",
       logit_bias(request.sampling.logit_bias)},
      {"-s --seed", "N", "Default -1: random",
       [&request](Text seed) { request.sampling.seed = parse_seed(seed); }},
      {"-n --predict --n-predict", "N", "The most tokens in a reply (default -1: no limit)",
       [&request](Text count) { request.max_tokens = parse_int(count); }},
      {"-r --reverse-prompt", "TEXT", "End the reply before this text; repeatable", stop},
      {"--ignore-eos", "", "Never end the reply by choice",
       [&request](Text) { request.ignore_eos = true; }},
      {"-sp --special", "", "Show control tokens",
       [&request](Text) { request.render_special = true; }},
  };
  return {"Sampling (a model's file may have other defaults; a flag wins over them)",
          flags_of(kSamplingSettings, arguments, others)};
}

void read_load_variables(Arguments& arguments) { read_variables(kLoadSettings, arguments); }
void read_sampling_variables(Arguments& arguments) { read_variables(kSamplingSettings, arguments); }

Request request_for(const Arguments& arguments, const ModelInfo& model) {
  Request request = arguments.request;
  request.sampling = model.sampling.over(std::move(request.sampling));
  for (const auto& [setting, value] : arguments.sampling_choices) {
    setting->choose(request.sampling, value);
  }
  if (arguments.sampler_order) request.sampling.order = arguments.sampler_order;
  // To llama.cpp, -n -2 is until the context is full.
  if (arguments.shifts_context && request.max_tokens != -2) {
    request.kept_in_shift = arguments.kept_in_shift;
  }
  return request;
}

}  // namespace suri::cli
