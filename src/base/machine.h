#pragma once

#include <cstdint>
#include <filesystem>

namespace suri {

/// The physical cores that this process may use, given its affinity and its cgroups' CPU quotas.
/// `root` is where /proc and /sys are found.
int usable_cores(const std::filesystem::path& root = "/");

/// The bytes that this process can take without swapping or passing a cgroup or address-space
/// limit. File cache that the system can drop counts as available.
uint64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace suri
