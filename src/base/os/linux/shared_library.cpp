#include "base/os/shared_library.h"

#include <dlfcn.h>

namespace suri::os {

SharedLibrary::SharedLibrary(Name name) {
  constexpr const char* kFiles[] = {"libcuda.so.1", "libcurl.so.4", "libvulkan.so.1"};
  handle_ = dlopen(kFiles[static_cast<int>(name)], RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) problem_ = dlerror();
}

void* SharedLibrary::address_of(const char* name) {
  if (handle_ == nullptr) return nullptr;
  void* address = dlsym(handle_, name);
  if (address == nullptr) problem_ = std::string("it has no ") + name;
  return address;
}

}  // namespace suri::os
