#pragma once

// No thread of suri's ever calls Python or takes the GIL. So nothing here can wait for it, and the
// engine is indifferent to the interpreter's state.

#include <Python.h>

namespace suri::python {

/// Releases the GIL while it lives.
class GilRelease {
 public:
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  PyThreadState* thread_;
};

template <class Work>
auto without_gil(const Work& work) {
  const GilRelease release;
  return work();
}

/// Once the interpreter has ended, calls `stop_work`, and lets daemon threads leave the library
/// before its static objects are destroyed.
void prepare_for_exit(void (*stop_work)());

bool is_exiting();

}  // namespace suri::python
