#include "base/os/fault_guard.h"

#include <windows.h>

#include <algorithm>
#include <memory>

namespace suri::os {
namespace {

/// Windows counts even zeros that are only read. So they are committed a piece at a time, as they
/// are reached, and all are given back after so many pieces.
constexpr size_t kZerosAtOnce = size_t{1} << 20;
constexpr int kMostPiecesOfZeros = 256;

int pieces_of_zeros = 0;

LONG CALLBACK on_exception(EXCEPTION_POINTERS* exception) {
  const EXCEPTION_RECORD& fault = *exception->ExceptionRecord;
  const bool is_read = (fault.ExceptionCode == EXCEPTION_IN_PAGE_ERROR ||
                        fault.ExceptionCode == EXCEPTION_ACCESS_VIOLATION) &&
                       fault.NumberParameters >= 2 &&
                       fault.ExceptionInformation[0] == EXCEPTION_READ_FAULT;
  if (!is_read) return EXCEPTION_CONTINUE_SEARCH;
  const DWORD saved_error = GetLastError();
  const bool is_ours =
      FaultGuard::absorb(reinterpret_cast<const std::byte*>(fault.ExceptionInformation[1]));
  SetLastError(saved_error);
  return is_ours ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
}

bool is_view_of_file(std::span<std::byte> range) {
  MEMORY_BASIC_INFORMATION region{};
  return VirtualQuery(range.data(), &region, sizeof region) != 0 && region.Type == MEM_MAPPED;
}

bool commit_zeros_at(std::span<std::byte> range, size_t offset) {
  const size_t first = offset / kZerosAtOnce * kZerosAtOnce;
  const auto commit_piece = [&] {
    return VirtualAlloc(&range[first], std::min(kZerosAtOnce, range.size() - first), MEM_COMMIT,
                        PAGE_READONLY) != nullptr;
  };
  if (++pieces_of_zeros < kMostPiecesOfZeros && commit_piece()) return true;
  pieces_of_zeros = 0;
  VirtualFree(range.data(), range.size(), MEM_DECOMMIT);
  return commit_piece();
}

}  // namespace

void FaultGuard::install_handler() {
  // It must not outlive a library that is unloaded.
  static const std::unique_ptr<void, decltype(&RemoveVectoredExceptionHandler)> handler(
      AddVectoredExceptionHandler(1, on_exception), RemoveVectoredExceptionHandler);
}

bool FaultGuard::put_zeros(size_t offset) const {
  // A thread that reads between these two calls faults too, and waits its turn.
  if (is_view_of_file(range_) &&
      (!UnmapViewOfFile(range_.data()) ||
       VirtualAlloc(range_.data(), range_.size(), MEM_RESERVE, PAGE_READONLY) == nullptr)) {
    return false;
  }
  return commit_zeros_at(range_, offset);
}

}  // namespace suri::os
