#include "base/os/file_system.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/os/windows/calls.h"
#include "base/plain_text.h"

// It needs windows.h first.
#include <winioctl.h>

namespace suri::os {
namespace {

using std::filesystem::file_status;
using std::filesystem::file_type;

/// Sets `error` from the last call, and returns whether that `succeeded`.
bool note(bool succeeded, std::error_code& error) {
  error = succeeded ? std::error_code() : last_error();
  return succeeded;
}

FileStatus status_at(const Path& path, std::error_code& error) {
  const Handle file = open_to_ask(path);
  const std::optional<FileStatus> found = file ? status_of(file.get()) : std::nullopt;
  note(found.has_value(), error);
  return found.value_or(FileStatus());
}

bool has_attribute(const std::wstring& path, DWORD attribute) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & attribute) != 0;
}

/// The usual form of a path that starts with `\\?\` or `\??\`, where it has one.
Path without_prefix(const std::wstring& path) {
  if (!path.starts_with(LR"(\\?\)") && !path.starts_with(LR"(\??\)")) return path;
  const std::wstring rest = path.substr(4);
  if (rest.starts_with(LR"(UNC\)")) return L'\\' + rest.substr(3);
  return rest.find(L':') == 1 ? rest : LR"(\\?\)" + rest;
}

/// Access is also denied to a file that is open or mapped.
bool may_be_in_use(DWORD error) {
  return error == ERROR_SHARING_VIOLATION || error == ERROR_LOCK_VIOLATION ||
         error == ERROR_ACCESS_DENIED || error == ERROR_USER_MAPPED_FILE;
}

/// Repeats `attempt`, which returns an error, for as long as a virus scanner may hold a new file.
template <class Attempt>
DWORD patiently(const Attempt& attempt) {
  DWORD error = attempt();
  for (DWORD pause = 8; may_be_in_use(error) && pause <= 512; pause *= 2) {
    Sleep(pause);
    error = attempt();
  }
  return error;
}

DWORD move_file(const Path& from, const Path& to, DWORD flags = 0) {
  const std::wstring source = long_path(from);
  const std::wstring target = long_path(to);
  return MoveFileExW(source.c_str(), target.c_str(), flags | MOVEFILE_WRITE_THROUGH)
             ? ERROR_SUCCESS
             : GetLastError();
}

/// NTFS can replace an open file in one step, if those who opened it share deleting.
bool replace_open_file(const Path& from, const Path& to) {
  // Not every compiler's headers have these.
  constexpr auto kFileRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD kReplaceAsPosixDoes = 3;
  const std::wstring target = long_path(to);
  const size_t name_bytes = target.size() * sizeof(wchar_t);
  std::vector<std::byte> bytes(sizeof(FILE_RENAME_INFO) + name_bytes);
  const auto length = static_cast<DWORD>(name_bytes);
  std::memcpy(bytes.data(), &kReplaceAsPosixDoes, sizeof kReplaceAsPosixDoes);
  std::memcpy(&bytes[offsetof(FILE_RENAME_INFO, FileNameLength)], &length, sizeof length);
  std::memcpy(&bytes[offsetof(FILE_RENAME_INFO, FileName)], target.data(), name_bytes);
  const Handle file = open_handle(from, DELETE, FILE_FLAG_OPEN_REPARSE_POINT);
  return file && SetFileInformationByHandle(file.get(), kFileRenameInfoEx, bytes.data(),
                                            static_cast<DWORD>(bytes.size()));
}

/// A file that is mapped cannot be deleted, but it can be made to go when it is last closed.
DWORD delete_file(const Path& path) {
  const std::wstring full = long_path(path);
  if (DeleteFileW(full.c_str())) return ERROR_SUCCESS;
  const DWORD error = GetLastError();
  const bool will_go =
      error == ERROR_ACCESS_DENIED &&
      open_handle(path, DELETE, FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OPEN_REPARSE_POINT);
  return will_go ? ERROR_SUCCESS : error;
}

DWORD replace_by_moving_aside(const Path& from, const Path& to) {
  const Path aside = new_name_beside(to, "replaced");
  if (const DWORD error = move_file(to, aside)) return error;
  const DWORD error = move_file(from, to);
  if (error == ERROR_SUCCESS) {
    delete_file(aside);
  } else {
    move_file(aside, to);
  }
  return error;
}

DWORD make_folders(const std::wstring& path) {
  const auto make = [&]() -> DWORD {
    const DWORD error = CreateDirectoryW(path.c_str(), nullptr) ? ERROR_SUCCESS : GetLastError();
    return has_attribute(path, FILE_ATTRIBUTE_DIRECTORY) ? ERROR_SUCCESS : error;
  };
  const DWORD error = make();
  const size_t last = path.find_last_of(L'\\', path.find_last_not_of(L'\\'));
  if (error != ERROR_PATH_NOT_FOUND || last == path.npos || last <= 3) return error;
  const DWORD above = make_folders(path.substr(0, last));
  return above == ERROR_SUCCESS ? make() : above;
}

std::wstring as_folder(const Path& path) {
  const std::wstring full = long_path(path);
  return full.empty() || full.ends_with(L'\\') ? full : full + L'\\';
}

}  // namespace

Path to_path(std::string_view text) { return widen(text); }

std::string to_text(const Path& path) { return narrow(path.native()); }

std::string to_generic_text(const Path& path) {
  std::string text = to_text(path);
  std::ranges::replace(text, '\\', '/');
  return text;
}

file_status status(const Path& path, std::error_code& error) {
  using std::filesystem::perms;
  error.clear();
  if (is_device(path)) {
    const bool is_pipe = lower_case(narrow(long_path(path))).starts_with(R"(\\.\pipe\)");
    return file_status(is_pipe ? file_type::fifo : file_type::character);
  }
  const Handle file = open_to_ask(path);
  if (file && GetFileType(file.get()) != FILE_TYPE_DISK) return file_status(file_type::character);
  BY_HANDLE_FILE_INFORMATION facts{};
  if (!note(file && GetFileInformationByHandle(file.get(), &facts), error)) {
    const bool is_missing = error == std::errc::no_such_file_or_directory;
    return file_status(is_missing ? file_type::not_found : file_type::none);
  }
  if ((facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) {
    return file_status(file_type::directory, perms::all);
  }
  constexpr perms kReading = perms::owner_read | perms::group_read | perms::others_read;
  const bool is_read_only = (facts.dwFileAttributes & FILE_ATTRIBUTE_READONLY) != 0;
  return file_status(file_type::regular, is_read_only ? kReading : perms::all);
}

uint64_t file_size(const Path& path, std::error_code& error) {
  const file_type type = os::status(path, error).type();
  if (!error && type != file_type::regular) {
    error = std::make_error_code(type == file_type::directory ? std::errc::is_a_directory
                                                              : std::errc::invalid_argument);
  }
  const uint64_t bytes = error ? 0 : status_at(path, error).bytes;
  return error ? UINT64_MAX : bytes;
}

std::filesystem::file_time_type last_write_time(const Path& path, std::error_code& error) {
  using Time = std::filesystem::file_time_type;
  const std::chrono::sys_time<std::chrono::nanoseconds> modified(
      std::chrono::nanoseconds(status_at(path, error).modified));
  if (error) return Time::min();
#if defined(_MSC_VER)
  return std::chrono::floor<Time::duration>(std::chrono::clock_cast<Time::clock>(modified));
#else
  return Time::clock::from_sys(modified);
#endif
}

std::filesystem::space_info space(const Path& path, std::error_code& error) {
  ULARGE_INTEGER available{};
  ULARGE_INTEGER capacity{};
  ULARGE_INTEGER free{};
  const std::wstring folder = as_folder(path);
  if (!note(GetDiskFreeSpaceExW(folder.c_str(), &available, &capacity, &free), error)) {
    return {UINT64_MAX, UINT64_MAX, UINT64_MAX};
  }
  return {capacity.QuadPart, free.QuadPart, available.QuadPart};
}

bool equivalent(const Path& first, const Path& second, std::error_code& error) {
  error.clear();
  if (is_device(first) || is_device(second)) return false;
  const auto identity = status_at(first, error).identity;
  if (error || status_at(second, error).identity != identity || error) return false;
  // Some network drives number no files.
  return identity[1] != 0 || os::canonical(first, error) == os::canonical(second, error);
}

Path canonical(const Path& path, std::error_code& error) {
  error.clear();
  if (lists_open_files(path) || is_device(path)) return path;
  const Handle file = open_to_ask(path);
  if (!note(file != nullptr, error)) return {};
  const std::wstring found = text_from([&](wchar_t* text, DWORD size) {
    return GetFinalPathNameByHandleW(file.get(), text, size, VOLUME_NAME_DOS);
  });
  // The drivers of some disks in memory or in the cloud cannot say.
  return found.empty() ? os::absolute(path) : without_prefix(found);
}

Path read_symlink(const Path& path, std::error_code& error) {
  // The start of REPARSE_DATA_BUFFER, which only the headers for drivers have.
  struct Head {
    ULONG tag;
    USHORT length, reserved, target_offset, target_bytes, shown_offset, shown_bytes;
  } head{};
  error = std::make_error_code(std::errc::invalid_argument);  // POSIX's, for what is no link
  if (is_device(path) || !has_attribute(long_path(path), FILE_ATTRIBUTE_REPARSE_POINT)) return {};
  const Handle file = open_to_ask(path, FILE_FLAG_OPEN_REPARSE_POINT);
  std::vector<std::byte> bytes(MAXIMUM_REPARSE_DATA_BUFFER_SIZE);
  DWORD count = 0;
  if (!file || !DeviceIoControl(file.get(), FSCTL_GET_REPARSE_POINT, nullptr, 0, bytes.data(),
                                static_cast<DWORD>(bytes.size()), &count, nullptr)) {
    return {};
  }
  std::memcpy(&head, bytes.data(), sizeof head);
  if (head.tag != IO_REPARSE_TAG_SYMLINK && head.tag != IO_REPARSE_TAG_MOUNT_POINT) return {};
  // A symbolic link has flags before its names, and a junction has none.
  const size_t start =
      sizeof head + (head.tag == IO_REPARSE_TAG_SYMLINK ? sizeof(ULONG) : 0) + head.target_offset;
  if (start + head.target_bytes > count) return {};
  std::wstring target(head.target_bytes / sizeof(wchar_t), L'\0');
  std::memcpy(target.data(), bytes.data() + start, target.size() * sizeof(wchar_t));
  error.clear();
  return without_prefix(target);
}

Path absolute(const Path& path) {
  if (path.empty() || path.native().starts_with(LR"(\\?\)") || stream_at(path)) return path;
  return text_from([&](wchar_t* text, DWORD size) {
    return GetFullPathNameW(path.c_str(), size, text, nullptr);
  });
}

std::vector<Path> list_folder(const Path& folder, std::error_code& error) {
  if (!os::is_directory(folder, error)) {
    if (!error) error = std::make_error_code(std::errc::not_a_directory);
    return {};
  }
  const std::wstring pattern = as_folder(folder) + L'*';
  WIN32_FIND_DATAW entry{};
  HANDLE search =
      FindFirstFileExW(pattern.c_str(), FindExInfoBasic, &entry, FindExSearchNameMatch, nullptr, 0);
  if (search == INVALID_HANDLE_VALUE) {
    note(GetLastError() == ERROR_FILE_NOT_FOUND, error);  // as in an empty drive
    return {};
  }
  const std::unique_ptr<void, decltype(&FindClose)> closer(search, FindClose);
  std::vector<Path> paths;
  do {
    const std::wstring_view name = entry.cFileName;
    if (name != L"." && name != L"..") paths.push_back(folder / name);
  } while (FindNextFileW(search, &entry));
  note(GetLastError() == ERROR_NO_MORE_FILES, error);
  return paths;
}

void create_directories(const Path& path, std::error_code& error) {
  error = error_from(make_folders(long_path(path)));
}

void create_symlink(const Path& target, const Path& link, std::error_code& error) {
  constexpr DWORD kEvenWithoutPrivilege = 2;
  const std::wstring full = long_path(link);
  // Windows cannot follow a link that has forward slashes.
  const Path leads_to = Path(target).make_preferred();
  if (!note(CreateSymbolicLinkW(full.c_str(), leads_to.c_str(), kEvenWithoutPrivilege), error)) {
    return;
  }
  if (!os::is_symlink(link)) error = error_from(ERROR_NOT_SUPPORTED);  // Wine only says that it did
}

void create_hard_link(const Path& target, const Path& link, std::error_code& error) {
  const std::wstring existing = long_path(target);
  const std::wstring added = long_path(link);
  note(CreateHardLinkW(added.c_str(), existing.c_str(), nullptr), error);
}

void rename(const Path& from, const Path& to, std::error_code& error) {
  if (has_attribute(long_path(to), FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY)) {
    error = error_from(ERROR_ACCESS_DENIED);
    return;
  }
  DWORD code = patiently([&] {
    const DWORD plain = move_file(from, to, MOVEFILE_REPLACE_EXISTING);
    return may_be_in_use(plain) && replace_open_file(from, to) ? ERROR_SUCCESS : plain;
  });
  if (may_be_in_use(code) && os::exists(to, error)) code = replace_by_moving_aside(from, to);
  error = error_from(code);
}

void remove(const Path& path, std::error_code& error) {
  const std::wstring full = long_path(path);
  if (has_attribute(full, FILE_ATTRIBUTE_READONLY)) {
    SetFileAttributesW(full.c_str(), FILE_ATTRIBUTE_NORMAL);
  }
  const bool is_folder = has_attribute(full, FILE_ATTRIBUTE_DIRECTORY);
  error = error_from(patiently([&]() -> DWORD {
    if (!is_folder) return delete_file(path);
    return RemoveDirectoryW(full.c_str()) ? ERROR_SUCCESS : GetLastError();
  }));
  if (error == std::errc::no_such_file_or_directory) error.clear();
}

void remove_all(const Path& path, std::error_code& error) {
  if (!os::is_symlink(path) && os::is_directory(path, error)) {
    for (const Path& inner : list_folder(path, error)) {
      os::remove_all(inner, error);
      if (error) return;
    }
  }
  os::remove(path, error);
}

// MinGW's own keeps only whole seconds.
void set_last_write_time(const Path& path, std::filesystem::file_time_type time,
                         std::error_code& error) {
#if defined(_MSC_VER)
  const auto since_1970 = std::chrono::clock_cast<std::chrono::system_clock>(time);
#else
  const auto since_1970 = std::filesystem::file_time_type::clock::to_sys(time);
#endif
  using Ticks = std::chrono::duration<int64_t, std::ratio<1, 10'000'000>>;
  constexpr std::chrono::seconds kFrom1601To1970(11'644'473'600);
  const auto ticks = static_cast<uint64_t>(
      (std::chrono::floor<Ticks>(since_1970.time_since_epoch()) + kFrom1601To1970).count());
  const FILETIME written{static_cast<DWORD>(ticks), static_cast<DWORD>(ticks >> 32)};
  const Handle file = open_handle(path, FILE_WRITE_ATTRIBUTES);
  const bool is_set = file && SetFileTime(file.get(), nullptr, nullptr, &written) != 0;
  error = is_set ? std::error_code() : last_error();
}

}  // namespace suri::os
