#pragma once

#include <cstdint>
#include <filesystem>
#include <system_error>
#include <vector>

#include "base/os/path.h"

/// Use these in place of std::filesystem's functions of the same names, which on Windows cannot
/// follow links or take long paths. Those without an `error` throw `filesystem_error`.
namespace suri::os {

using Path = std::filesystem::path;

std::filesystem::file_status status(const Path& path, std::error_code& error);
uint64_t file_size(const Path& path, std::error_code& error);
std::filesystem::file_time_type last_write_time(const Path& path, std::error_code& error);
std::filesystem::space_info space(const Path& path, std::error_code& error);
bool equivalent(const Path& first, const Path& second, std::error_code& error);
Path canonical(const Path& path, std::error_code& error);
Path read_symlink(const Path& path, std::error_code& error);
/// Unlike the standard's, it also takes out `.` and `..` on Windows, as Windows itself does.
Path absolute(const Path& path);
/// The path of everything in `folder`, in no order.
std::vector<Path> list_folder(const Path& folder, std::error_code& error);

void create_directories(const Path& path, std::error_code& error);
/// To a file. Windows allows it only to administrators and in developer mode, so be ready to fail.
void create_symlink(const Path& target, const Path& link, std::error_code& error);
void create_hard_link(const Path& target, const Path& link, std::error_code& error);
/// Replaces any file at `to`. On Windows, see `DraftFile` for one that is in use.
void rename(const Path& from, const Path& to, std::error_code& error);
/// A missing file is no error.
void remove(const Path& path, std::error_code& error);
void remove_all(const Path& path, std::error_code& error);

// The rest is the same on every system.

bool exists(const Path& path, std::error_code& error);
bool is_regular_file(const Path& path, std::error_code& error);
bool is_directory(const Path& path, std::error_code& error);
bool is_symlink(const Path& path);
/// Finds out by making one in `folder`, which must exist.
bool can_make_symlinks_in(const Path& folder);
void set_last_write_time(const Path& path, std::filesystem::file_time_type time,
                         std::error_code& error);
/// Takes away the permissions of everyone but the owner, or throws. The owner must be this user.
void restrict_to_owner(const Path& path);

bool exists(const Path& path);
bool is_regular_file(const Path& path);
bool is_directory(const Path& path);
uint64_t file_size(const Path& path);
std::filesystem::file_time_type last_write_time(const Path& path);
std::filesystem::space_info space(const Path& path);
Path canonical(const Path& path);
std::vector<Path> list_folder(const Path& folder);
void create_directories(const Path& path);
void rename(const Path& from, const Path& to);
void remove(const Path& path);
void remove_all(const Path& path);

}  // namespace suri::os
