#include "base/os/shared_library.h"

#include "base/os/windows/calls.h"

namespace suri::os {

SharedLibrary::SharedLibrary(Name name) {
  constexpr const char* kFiles[] = {"nvcuda.dll", "libcurl.dll", "vulkan-1.dll", "OpenCL.dll"};
  if (static_cast<size_t>(name) >= std::size(kFiles)) {
    problem_ = "suri does not use it on Windows";
    return;
  }
  const std::string file = kFiles[static_cast<int>(name)];
  const std::wstring wide = widen(file);
  // Drivers install these in System32. Anyone may have put a file in the current folder, or beside
  // a program that was downloaded.
  handle_ = LoadLibraryExW(wide.c_str(), nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
  if (handle_ != nullptr) return;
  const std::string cause = last_error().message();
  problem_ = file + ": " + cause;
}

void* SharedLibrary::address_of(const char* name) {
  if (handle_ == nullptr) return nullptr;
  auto* address = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
  if (address == nullptr) problem_ = std::string("it has no ") + name;
  return address;
}

}  // namespace suri::os
