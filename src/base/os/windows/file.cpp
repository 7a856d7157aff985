#include "base/os/file.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/os/file_system.h"
#include "base/os/threads.h"
#include "base/os/windows/calls.h"

namespace suri::os {
namespace {

constexpr size_t kLongestRead = size_t{16} << 20;
constexpr wchar_t kCtrlZ = 0x1A;

intptr_t number_of(Handle handle) {
  return reinterpret_cast<intptr_t>(handle ? handle.release() : INVALID_HANDLE_VALUE);
}

/// Windows counts steps of 100 ns from 1601. Unsigned, because a file may claim any time.
int64_t unix_nanoseconds(LARGE_INTEGER time) {
  constexpr uint64_t kStepsTo1970 = 116'444'736'000'000'000;
  return static_cast<int64_t>((static_cast<uint64_t>(time.QuadPart) - kStepsTo1970) * 100);
}

uint64_t joined(DWORD high, DWORD low) { return uint64_t{high} << 32 | low; }

/// `ReadFile` would give a console's text in a code page. Nothing if it fails.
std::optional<size_t> read_typed(HANDLE console, std::span<char> buffer) {
  // A unit of UTF-16 takes up to three bytes, and one is kept for the second half of a pair.
  std::wstring typed(std::clamp<size_t>(buffer.size() / 3, 2, 8192), L'\0');
  DWORD count = 0;
  if (!ReadConsoleW(console, typed.data(), typed.size() - 1, &count, nullptr)) return std::nullopt;
  if (DWORD more = 0; count > 0 && IS_HIGH_SURROGATE(typed[count - 1]) &&
                      ReadConsoleW(console, &typed[count], 1, &more, nullptr)) {
    count += more;
  }
  typed.resize(count);
  if (typed.starts_with(kCtrlZ)) return 0;
  return narrow(typed).copy(buffer.data(), buffer.size());
}

bool has_typed_line(HANDLE console) {
  DWORD count = 0;
  if (!GetNumberOfConsoleInputEvents(console, &count)) return true;
  if (count == 0) return false;
  std::vector<INPUT_RECORD> events(count);
  if (!PeekConsoleInputW(console, events.data(), count, &count)) return true;
  return std::any_of(events.begin(), events.begin() + count, [](const INPUT_RECORD& event) {
    const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
    return event.EventType == KEY_EVENT && key.bKeyDown && key.uChar.UnicodeChar == L'\r';
  });
}

/// A failure counts as ready, so that the read will report it.
bool is_ready(HANDLE handle) {
  if (is_console(handle)) return has_typed_line(handle);
  DWORD bytes = 0;
  return GetFileType(handle) != FILE_TYPE_PIPE ||
         !PeekNamedPipe(handle, nullptr, 0, nullptr, &bytes, nullptr) || bytes > 0;
}

}  // namespace

std::optional<FileStatus> status_of(HANDLE file) {
  if (GetFileType(file) != FILE_TYPE_DISK) return FileStatus();
  BY_HANDLE_FILE_INFORMATION facts{};
  FILE_BASIC_INFO times{};
  if (!GetFileInformationByHandle(file, &facts) ||
      !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times)) {
    return std::nullopt;
  }
  FileStatus status{{facts.dwVolumeSerialNumber, joined(facts.nFileIndexHigh, facts.nFileIndexLow)},
                    joined(facts.nFileSizeHigh, facts.nFileSizeLow),
                    unix_nanoseconds(times.LastWriteTime),
                    unix_nanoseconds(times.ChangeTime),
                    {facts.dwFileAttributes, 0, 0, facts.nNumberOfLinks}};
  // On ReFS only the number of 128 bits is unique. FAT has none.
  if (FILE_ID_INFO id{}; GetFileInformationByHandleEx(file, FileIdInfo, &id, sizeof id)) {
    std::array<uint64_t, 2> halves{};
    std::memcpy(halves.data(), &id.FileId, sizeof halves);
    constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
    status.identity = {id.VolumeSerialNumber, halves[0] ^ halves[1] * kMixer};
  }
  return status;
}

FileStatus FileStatus::of(const Path& path) {
  const Handle file = is_device(path) ? nullptr : open_to_ask(path);
  return file ? status_of(file.get()).value_or(FileStatus()) : FileStatus();
}

File File::open(const Path& path) {
  // Windows would say only that access is denied.
  if (std::error_code absent; os::is_directory(path, absent)) {
    fail("cannot read {}: {}", to_text(path),
         std::make_error_code(std::errc::is_a_directory).message());
  }
  File file{to_text(path), number_of(open_handle(path, GENERIC_READ))};
  file.check(file.handle_ != kClosed, "read");
  return file;
}

File File::open_regular(const Path& path) {
  std::error_code absent;
  if (os::exists(path, absent) && !os::is_regular_file(path, absent)) {
    fail("cannot read {}: it is not a regular file", to_text(path));
  }
  File file{to_text(path), number_of(open_handle(path, GENERIC_READ))};
  file.check(file.handle_ != kClosed, "open");
  return file;
}

File File::standard_input() {
  File file{"standard input", number_of(open_handle(path_of(Stream::input), GENERIC_READ))};
  file.check(file.handle_ != kClosed, "read");
  return file;
}

std::optional<File> File::try_open_stream(const Path& path) {
  File file{to_text(path), number_of(open_handle(path, GENERIC_WRITE))};
  if (file.handle_ == kClosed && GetLastError() == ERROR_PIPE_BUSY) return std::nullopt;
  file.check(file.handle_ != kClosed, "write");
  if (GetFileType(handle_of(file)) == FILE_TYPE_DISK) {
    SetFilePointerEx(handle_of(file), {}, nullptr, FILE_END);
  }
  return file;
}

std::optional<File> File::try_lock(const Path& path) {
  // Some holders delete the file as they let go, and a lock on a deleted file keeps nobody out. So
  // deleting is not shared. While a file is being deleted, access to it is denied.
  const auto open_lock = [&] {
    return number_of(open_handle(path, GENERIC_READ | GENERIC_WRITE, 0, OPEN_ALWAYS,
                                 FILE_SHARE_READ | FILE_SHARE_WRITE));
  };
  File file{to_text(path), open_lock()};
  for (int i = 0; i < 10 && file.handle_ == kClosed && GetLastError() == ERROR_ACCESS_DENIED; ++i) {
    Sleep(20);
    file.handle_ = open_lock();
  }
  if (file.handle_ == kClosed && GetLastError() == ERROR_SHARING_VIOLATION) return std::nullopt;
  file.check(file.handle_ != kClosed, "write");
  // Python's filelock takes the first byte.
  OVERLAPPED start{};
  constexpr DWORD kAloneAndAtOnce = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
  if (LockFileEx(handle_of(file), kAloneAndAtOnce, 0, 1, 0, &start)) return file;
  if (GetLastError() == ERROR_LOCK_VIOLATION) return std::nullopt;
  fail("cannot lock {}: {}; keep the cache on a file system with locks", file.name_,
       last_error().message());
}

File::~File() { adopt(kClosed); }

void File::adopt(intptr_t handle) {
  if (handle_ != kClosed) CloseHandle(handle_of(*this));
  handle_ = handle;
}

void File::check(bool succeeded, std::string_view verb) const {
  if (!succeeded) fail("cannot {} {}: {}", verb, name_, last_error().message());
}

FileStatus File::status() const {
  const std::optional<FileStatus> found = status_of(handle_of(*this));
  check(found.has_value(), "read");
  return *found;
}

FileStamp File::stamp() const {
  LARGE_INTEGER size{};
  FILE_BASIC_INFO times{};
  check(GetFileSizeEx(handle_of(*this), &size) &&
            GetFileInformationByHandleEx(handle_of(*this), FileBasicInfo, &times, sizeof times),
        "read");
  return {static_cast<uint64_t>(size.QuadPart), unix_nanoseconds(times.LastWriteTime),
          unix_nanoseconds(times.ChangeTime)};
}

std::string_view File::read(std::span<char> buffer) const {
  HANDLE handle = handle_of(*this);
  if (is_console(handle)) {
    const std::optional<size_t> count = read_typed(handle, buffer);
    check(count.has_value(), "read");
    return {buffer.data(), *count};
  }
  while (true) {
    DWORD count = 0;
    const auto wanted = static_cast<DWORD>(std::min(buffer.size(), kLongestRead));
    const DWORD error =
        ReadFile(handle, buffer.data(), wanted, &count, nullptr) ? 0 : GetLastError();
    if (error == ERROR_BROKEN_PIPE || error == ERROR_HANDLE_EOF) return {};
    check(error == 0 || error == ERROR_MORE_DATA || error == ERROR_NO_DATA, "read");
    // A pipe gives nothing, without having ended, for an empty write or if it is never to wait.
    // Wine gives nothing at the end of a Unix pipe too, but cannot peek at one.
    if (count > 0 || wanted == 0 || GetFileType(handle) != FILE_TYPE_PIPE ||
        !PeekNamedPipe(handle, nullptr, 0, nullptr, nullptr, nullptr)) {
      return {buffer.data(), count};
    }
    Sleep(1);
  }
}

bool File::is_ready_within(std::chrono::milliseconds patience) const {
  // Windows has no way to wait for a pipe without reading it.
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!is_ready(handle_of(*this))) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    sleep_briefly(std::chrono::milliseconds(2));
  }
  return true;
}

void File::read_at(uint64_t offset, std::span<char> buffer) const {
  for (size_t done = 0; done < buffer.size(); done += kLongestRead) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset + done);
    place.OffsetHigh = static_cast<DWORD>((offset + done) >> 32);
    DWORD count = 0;
    const auto wanted = static_cast<DWORD>(std::min(buffer.size() - done, kLongestRead));
    check(ReadFile(handle_of(*this), &buffer[done], wanted, &count, &place) ||
              GetLastError() == ERROR_HANDLE_EOF,
          "read");
  }
}

void File::append(std::string_view bytes) const {
  check(write_all(handle_of(*this), bytes), "write");
}

std::error_code access_error(const Path& path, Access access) {
  if (is_device(path)) return {};
  // Only opening says what an access list allows. For a folder, these mean listing and adding.
  const DWORD right = access == Access::read ? FILE_READ_DATA : FILE_WRITE_DATA;
  if (open_handle(path, right, FILE_FLAG_BACKUP_SEMANTICS)) return {};
  // That another program is using it may soon be over.
  return GetLastError() == ERROR_SHARING_VIOLATION ? std::error_code() : last_error();
}

bool lists_open_files(const Path& folder) { return folder.generic_wstring() == L"/dev"; }

}  // namespace suri::os
