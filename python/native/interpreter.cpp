#include "interpreter.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "base/os/process.h"

namespace suri::python {
namespace {

/// A thread that takes longer is waiting for the network, and must not hold up the exit.
constexpr std::chrono::seconds kLongestExit{2};

std::atomic<int> threads_in_library = 0;
std::atomic<bool> exiting = false;
void (*stop_all_work)() = nullptr;

void leave_library() {
  exiting = true;
  stop_all_work();
  const auto deadline = std::chrono::steady_clock::now() + kLongestExit;
  while (threads_in_library > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

GilRelease::GilRelease() {
  ++threads_in_library;
  thread_ = PyEval_SaveThread();
}

GilRelease::~GilRelease() {
  --threads_in_library;
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // An interpreter that is ending unwinds its daemon threads with pthread_exit, which would abort
    // the process at the first noexcept frame. Python 3.14 parks them instead, and so does this.
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void prepare_for_exit(void (*stop_work)()) {
  stop_all_work = stop_work;
  Py_AtExit(leave_library);
  os::on_fork([] { threads_in_library = 0; });
}

bool is_exiting() { return exiting; }

}  // namespace suri::python
