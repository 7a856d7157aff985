#pragma once

#include <string>

namespace suri::os {

/// A library that is loaded at run time, so that suri starts without it. It is never unloaded,
/// because drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  enum class Name { cuda, curl, vulkan, opencl, mpich, debians_mpich, open_mpi };

  explicit SharedLibrary(Name name);

  explicit operator bool() const { return handle_ != nullptr; }
  /// Why it, or the last function that was asked for, could not be found.
  const std::string& problem() const { return problem_; }

  /// False if there is no such function, or no library.
  template <class Function>
  bool find(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(address_of(name));
    return function != nullptr;
  }

 private:
  void* address_of(const char* name);

  void* handle_ = nullptr;
  std::string problem_;
};

}  // namespace suri::os
