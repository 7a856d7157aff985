#include "cli/device_flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/plain_text.h"
#include "cli/console.h"
#include "cli/flag_values.h"

namespace suri::cli {
namespace {

/// No value fails, so that a command written for another program still runs.
int parse_gpu_layers(const std::string& text) {
  constexpr int kAutomatic = -1;
  if (lower_case(text) == "auto") return kAutomatic;
  if (lower_case(text) == "all") return INT_MAX;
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

/// "8G", "7.5 GiB", "512mb". Every unit is a power of 1,024, as memory is sold.
uint64_t parse_memory_size(const std::string& text) {
  constexpr double kMebibyte = 1 << 20;
  double amount = 0;
  auto [unit, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
  while (*unit == ' ') ++unit;
  // A bare number is bytes, but a small one has surely lost its unit.
  double bytes = *unit == '\0' && (amount == 0 || amount >= kMebibyte) ? amount : -1;
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    amount *= 1024;
    for (const char* suffix : {"", "B", "IB"}) {
      if (upper_case(unit) == prefix + suffix) bytes = amount;
    }
  }
  if (error != std::errc() || !(bytes >= 0 && bytes < 0x1p63)) {
    throw UsageError("a size with a unit, such as 8G or 512MiB");
  }
  return static_cast<uint64_t>(std::ceil(bytes));
}

}  // namespace

FlagGroup device_flags(Arguments& arguments) {
  LoadOptions& load = arguments.load;
  using Text = const std::string&;
  return {"Devices",
          {
              {"-dev --device", "NAME", "auto, cpu, cuda[:N] or vulkan[:N]; see `suri devices`",
               [&load](Text name) { load.device = name; }},
              {"-ngl --gpu-layers --n-gpu-layers --gpulayers", "N",
               "Layers on the GPU, or all (default auto: what fits)",
               [&load](Text layers) { load.gpu_layers = parse_gpu_layers(layers); }},
              {"-cmoe --cpu-moe", "", "Keep every layer's experts on the CPU",
               [&load](Text) { load.cpu_expert_layers = -1; }},
              {"-ncmoe --n-cpu-moe", "N", "The same for the first N layers",
               [&load](Text layers) { load.cpu_expert_layers = parse_int(layers, 0); }},
              {"--vram-limit", "SIZE", "The most GPU memory to plan for, such as 6G",
               [&load](Text size) { load.vram_limit = parse_memory_size(size); }},
              {"--ram-limit", "SIZE", "The same for the system's memory",
               [&load](Text size) { load.ram_limit = parse_memory_size(size); }},
              {"--deterministic", "", "On a GPU too, the same answer whatever else runs",
               [&load](Text) { load.deterministic = true; }},
          }};
}

}  // namespace suri::cli
