#include "base/os/posix/dialect.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/acl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/os/file.h"
#include "base/os/process.h"

namespace suri::os {

timespec time_modified(const struct stat& file) { return file.st_mtimespec; }

timespec time_changed(const struct stat& file) { return file.st_ctimespec; }

bool is_readable_within(int descriptor, std::chrono::milliseconds patience) {
  const auto milliseconds = static_cast<int>(patience.count());
  // poll() calls a terminal invalid, so it is only for what select() cannot hold.
  if (descriptor >= FD_SETSIZE) {
    pollfd input{.fd = descriptor, .events = POLLIN};
    return poll(&input, 1, milliseconds) != 0;
  }
  fd_set input{};
  FD_SET(descriptor, &input);
  timeval limit{.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000};
  return select(descriptor + 1, &input, nullptr, nullptr, &limit) != 0;
}

// macOS cannot give a name to a file that has none, so every draft has a temporary one.
int open_unnamed(const std::filesystem::path& /*folder*/, mode_t /*mode*/) { return -1; }

bool name_unnamed(int /*descriptor*/, const std::filesystem::path& /*path*/) {
  errno = ENOTSUP;
  return false;
}

void copy_access_list(const std::filesystem::path& source, int descriptor) {
  acl_t list = acl_get_file(source.c_str(), ACL_TYPE_EXTENDED);
  if (list == nullptr) return;
  acl_set_fd_np(descriptor, list, ACL_TYPE_EXTENDED);
  acl_free(list);
}

bool make_durable(int descriptor) {
  // fsync() leaves the bytes in the drive's cache, but it is all that some file systems have.
  return fcntl(descriptor, F_FULLFSYNC) == 0 || fsync(descriptor) == 0;
}

bool was_sent(const siginfo_t& signal) { return signal.si_code == SI_USER || signal.si_pid != 0; }

// On Arm, the kernel gives every SIGBUS the code of a misaligned address.
bool may_be_lost_page(const siginfo_t& signal) { return !was_sent(signal); }

const char* file_of(SharedLibrary::Name library) {
  constexpr const char* kFiles[] = {
      "libcuda.dylib",     "/usr/lib/libcurl.4.dylib",
      "libvulkan.1.dylib", "/System/Library/Frameworks/OpenCL.framework/OpenCL",
      "libmpi.12.dylib",   "libmpich.12.dylib",
      "libmpi.40.dylib"};
  return kFiles[static_cast<int>(library)];
}

bool lists_open_files(const std::filesystem::path& folder) { return folder == "/dev/fd"; }

/// macOS counts switches only for a whole process. So a stop is time that this thread has spent off
/// its core since it last asked, unless the process has read pages from a disk.
int64_t times_stopped() {
  constexpr double kShortestStop = 200e-6;
  thread_local double seconds_away = 0;
  thread_local long disk_reads = 0;
  thread_local int64_t stops = 0;
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  const double away_before = std::exchange(seconds_away, now.count() - thread_seconds());
  if (seconds_away - away_before < kShortestStop) return stops;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  if (std::exchange(disk_reads, usage.ru_majflt) == usage.ru_majflt) ++stops;
  return stops;
}

}  // namespace suri::os
