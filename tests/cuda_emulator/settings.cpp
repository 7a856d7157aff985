#include "settings.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "fault.h"

namespace emulator {
namespace {

constexpr DeviceModel kModels[] = {{75, 64, 64},   {80, 163, 164},  {86, 99, 100}, {89, 99, 100},
                                   {90, 227, 228}, {100, 227, 228}, {120, 99, 100}};

const char* variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value ? value : otherwise;
}

}  // namespace

std::string format(const char* pattern, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, pattern);
  std::vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  return text;
}

Settings::Settings()
    : multiprocessors(std::atoi(variable("CUDA_EMULATOR_MULTIPROCESSORS", "4"))),
      memory_bytes(std::atol(variable("CUDA_EMULATOR_MEMORY_MIB", "2048")) << 20),
      checks_races(std::atoi(variable("CUDA_EMULATOR_RACES", "1"))),
      is_integrated(std::atoi(variable("CUDA_EMULATOR_INTEGRATED", "0"))) {
  const std::string list = variable("CUDA_EMULATOR_DEVICES", "sm_90");
  for (size_t start = 0; start < list.size();) {
    const std::string name = list.substr(start, list.find(',', start) - start);
    const auto* model = std::find_if(std::begin(kModels), std::end(kModels), [&](DeviceModel m) {
      return name == format("sm_%d", m.generation);
    });
    if (model == std::end(kModels)) {
      throw Fault{CUDA_ERROR_INVALID_VALUE, "CUDA_EMULATOR_DEVICES has an unknown device: " + name};
    }
    devices.push_back(*model);
    start += name.size() + 1;
  }
}

std::string PlantedFaults::value_of(const std::string& key) {
  std::string request = variable("CUDA_EMULATOR_FAULTS", "");
  if (request.starts_with('/')) {
    char line[256] = "";
    if (std::FILE* file = std::fopen(request.c_str(), "r")) {
      if (std::fscanf(file, "%255s", line) != 1) line[0] = 0;
      std::fclose(file);
    }
    request = line;
  }
  if (request != request_) launches_ = allocations_ = 0;
  request_ = request;
  const size_t found = ("," + request).find("," + key + "=");
  if (found == std::string::npos) return "";
  const size_t start = found + key.size() + 1;
  return request.substr(start, request.find(',', start) - start);
}

bool PlantedFaults::fails_launch() {
  const long nth = std::atol(value_of("launch").c_str());
  return ++launches_ == nth;
}

bool PlantedFaults::fails_allocation() {
  const long first = std::atol(value_of("allocation").c_str());
  return ++allocations_ >= first && first > 0;
}

bool PlantedFaults::corrupts(const std::string& kernel) {
  const std::string part = value_of("corrupt");
  return !part.empty() && kernel.find(part) != std::string::npos;
}

}  // namespace emulator
