#include "base/os/posix/dialect.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "base/format.h"
#include "base/os/c_library.h"
#include "base/os/file.h"
#include "base/os/process.h"

namespace suri::os {
namespace {

std::string descriptor_path(int descriptor) { return format("/proc/self/fd/{}", descriptor); }

}  // namespace

timespec time_modified(const struct stat& file) { return file.st_mtim; }

timespec time_changed(const struct stat& file) { return file.st_ctim; }

bool is_readable_within(int descriptor, std::chrono::milliseconds patience) {
  pollfd input{.fd = descriptor, .events = POLLIN};
  return poll(&input, 1, static_cast<int>(patience.count())) != 0;
}

int open_unnamed(const std::filesystem::path& folder, mode_t mode) {
  const int descriptor = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (descriptor < 0 || access(descriptor_path(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);  // Without /proc, it could never be given a name.
  return -1;
}

bool name_unnamed(int descriptor, const std::filesystem::path& path) {
  const std::string source = descriptor_path(descriptor);
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void copy_access_list(const std::filesystem::path& source, int descriptor) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(source.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) fsetxattr(descriptor, kAccessList, list.data(), size, 0);
}

bool make_durable(int descriptor) { return fsync(descriptor) == 0; }

bool was_sent(const siginfo_t& signal) { return signal.si_code <= 0; }

bool may_be_lost_page(const siginfo_t& signal) { return signal.si_code == BUS_ADRERR; }

const char* file_of(SharedLibrary::Name library) {
  constexpr const char* kFiles[] = {"libcuda.so.1",   "libcurl.so.4", "libvulkan.so.1",
                                    "libOpenCL.so.1", "libmpi.so.12", "libmpich.so.12",
                                    "libmpi.so.40"};
  return kFiles[static_cast<int>(library)];
}

const char* find_bytes(std::string_view text, std::string_view part) {
  return static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
}

bool lists_open_files(const std::filesystem::path& folder) {
  return folder.native().starts_with("/proc/");
}

int64_t times_stopped() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

}  // namespace suri::os
