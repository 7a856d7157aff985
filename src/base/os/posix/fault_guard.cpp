#include "base/os/fault_guard.h"

#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <mutex>

#include "base/os/posix/dialect.h"

namespace suri::os {
namespace {

struct sigaction host_action;

void pass_to_host(int number, siginfo_t* info, void* context) {
  // A real fault cannot be ignored.
  if (host_action.sa_handler == SIG_IGN && was_sent(*info)) return;
  if (host_action.sa_handler == SIG_DFL || host_action.sa_handler == SIG_IGN) {
    signal(number, SIG_DFL);
    raise(number);
  } else if ((host_action.sa_flags & SA_SIGINFO) != 0) {
    host_action.sa_sigaction(number, info, context);
  } else {
    host_action.sa_handler(number);
  }
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int saved_error = errno;
  const bool is_ours =
      may_be_lost_page(*info) && FaultGuard::absorb(static_cast<const std::byte*>(info->si_addr));
  errno = saved_error;
  if (!is_ours) pass_to_host(number, info, context);
}

}  // namespace

void FaultGuard::install_handler() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;  // Go's runtime needs SA_ONSTACK
    sigaction(SIGBUS, &action, &host_action);
  });
}

bool FaultGuard::put_zeros(size_t /*offset*/) const {
  return mmap(range_.data(), range_.size(), PROT_READ,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

}  // namespace suri::os
