#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "base/format.h"

namespace suri {
namespace {

namespace fs = std::filesystem;

/// The positive or zero number that starts a file; nothing for "max", -1 or a missing file.
std::optional<uint64_t> first_number(const fs::path& path) {
  int64_t number = -1;
  if (std::ifstream file(path); file >> number && number >= 0) return number;
  return std::nullopt;
}

/// The number after `label` in a file of "label number" lines.
std::optional<uint64_t> labelled_number(const fs::path& path, std::string_view label) {
  std::ifstream file(path);
  uint64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == label && file >> number) return number;
  }
  return std::nullopt;
}

/// The folders of this process's cgroups for `controller` and of their ancestors, whose limits bind
/// too. Version 2 has one tree for all controllers; version 1 has a tree each.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (getline(file, id, ':') && getline(file, controllers, ':') && getline(file, group)) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!listed && !controllers.empty()) continue;
    folders.push_back(root / "sys/fs/cgroup" / (listed ? controller : ""));
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

int physical_cores_in_affinity(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<uint64_t> cores;  // each named by its first hardware thread
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto siblings = format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(first_number(root / siblings).value_or(cpu));
  }
  return static_cast<int>(cores.size());
}

}  // namespace

int usable_cores(const fs::path& root) {
  uint64_t cores = physical_cores_in_affinity(root);
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    uint64_t quota = 0;
    uint64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = first_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = first_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    // Rounded down: a thread that is throttled in the middle of a step stalls the others.
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return std::max(1, static_cast<int>(cores));
}

uint64_t available_memory(const fs::path& root) {
  constexpr uint64_t kKibibyte = 1024;
  uint64_t available =
      labelled_number(root / "proc/meminfo", "MemAvailable:").value_or(UINT64_MAX / kKibibyte) *
      kKibibyte;
  const auto respect = [&](uint64_t limit, uint64_t used) {
    available = std::min(available, limit - std::min(limit, used));
  };

  struct Names {
    const char *limit, *usage, *active_cache, *inactive_cache;
  };
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const Names& names :
         {Names{"memory.max", "memory.current", "active_file", "inactive_file"},
          Names{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
                "total_inactive_file"}}) {
      const std::optional<uint64_t> limit = first_number(folder / names.limit);
      if (!limit) continue;
      const uint64_t usage = first_number(folder / names.usage).value_or(0);
      const uint64_t cache =
          labelled_number(folder / "memory.stat", names.active_cache).value_or(0) +
          labelled_number(folder / "memory.stat", names.inactive_cache).value_or(0);
      respect(*limit, usage - std::min(usage, cache));
    }
  }

  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    respect(limit.rlim_cur,
            labelled_number(root / "proc/self/status", "VmSize:").value_or(0) * kKibibyte);
  }
  return available;
}

}  // namespace suri
