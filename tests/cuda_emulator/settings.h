// What the environment asks of the emulator. README.md lists the variables.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

namespace emulator {

struct DeviceModel {
  /// 86 for sm_86.
  int generation;
  /// In KiB: the most that a block can ask for, and all that a multiprocessor has.
  int block_shared, multiprocessor_shared;
};

struct Settings {
  /// Reads the environment.
  Settings();

  std::vector<DeviceModel> devices;
  int multiprocessors;
  size_t memory_bytes;
  bool checks_races;
  bool is_integrated;
};

/// The failures that a test has asked for. The request is read anew at each question.
class PlantedFaults {
 public:
  bool fails_launch();
  bool fails_allocation();
  /// What `cuInit` should return.
  int start_error() { return std::atoi(value_of("start").c_str()); }
  bool is_busy(int device) { return value_of("busy") == std::to_string(device); }
  bool corrupts(const std::string& kernel);

 private:
  /// The value after `key=`, or nothing. Counting starts again when the request has changed.
  std::string value_of(const std::string& key);

  std::string request_;
  long launches_ = 0, allocations_ = 0;
};

}  // namespace emulator
