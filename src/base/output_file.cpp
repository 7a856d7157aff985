#include "base/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <string>
#include <thread>

#include "base/error.h"
#include "base/watched_file.h"
#include "suri/cancel.h"

namespace suri {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPipeReaderWait{5};

/// The newest temporary name, for the signal handler.
std::atomic<const char*> partial_output = nullptr;

void remove_partial_output_and_die(int signal) {
  if (const char* path = partial_output) unlink(path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

[[noreturn]] void refuse_output(const fs::path& target, std::string_view reason) {
  fail("cannot write {}: {}", target.string(), reason);
}

void check_written(bool succeeded, const fs::path& target) {
  if (!succeeded) refuse_output(target, system_error_text());
}

/// Goes by the name, so that an earlier output beside the checkpoint can still be replaced.
bool is_checkpoint_part(const fs::path& file) {
  const fs::path extension = file.extension();
  const std::string name = file.filename().string();
  if (name.find(".safetensors") != name.npos || extension == ".model" || extension == ".jinja") {
    return true;
  }
  const auto words = {"config", "token", "vocab", "template", "modules"};
  return (extension == ".json" || extension == ".txt") &&
         (name == "merges.txt" || std::any_of(words.begin(), words.end(), [&](const char* word) {
            return name.find(word) != std::string::npos;
          }));
}

/// A checkpoint's modules and further templates are one folder down.
InputFiles checkpoint_parts(const fs::path& folder, bool descend = true) {
  InputFiles parts;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (is_checkpoint_part(entry.path())) parts.push_back(entry.path());
    if (!descend || !entry.is_directory(unreadable)) continue;
    for (fs::path& part : checkpoint_parts(entry.path(), false)) parts.push_back(std::move(part));
  }
  return parts;
}

/// The path that `target`'s links lead to, which need not exist. Empty if they lead to a
/// descriptor, as /dev/stdout does: whoever opened that file would not see it replaced.
fs::path follow_links(const fs::path& target) {
  std::error_code error;
  for (fs::path path = target;;) {
    const fs::path folder = fs::canonical("." / path.parent_path(), error);
    if (error) refuse_output(target, error.message());
    if (folder.string().starts_with("/proc/")) return {};
    path = folder / path.filename();
    const fs::path next = fs::read_symlink(path, error);
    if (error) return path;
    path = folder / next;
  }
}

/// A blob is named after its contents, and every snapshot that links to it would change with it.
bool is_cached_blob(const fs::path& file) {
  const fs::path folder = file.parent_path();
  return folder.filename() == "blobs" &&
         folder.parent_path().filename().string().starts_with("models--");
}

/// The file to create or replace for `target`, or nothing for a stream.
fs::path checked_destination(const fs::path& target, const InputFiles& inputs) {
  if (target.empty()) fail("the name of the file to write is empty");
  refuse_input_as_output(target, inputs);
  // What only reading reveals, such as the shards that an index names.
  refuse_input_as_output(target, FileWatch::watched_paths());
  struct stat status {};
  const bool exists = stat(target.c_str(), &status) == 0;
  check_written(exists || errno == ENOENT, target);  // which also refuses a loop of links
  if (exists && (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode))) return {};
  if (exists && !S_ISREG(status.st_mode)) {
    refuse_output(target, "it exists and is not a regular file");
  }
  fs::path destination = follow_links(target);
  if (destination.empty()) return destination;
  if (exists && is_cached_blob(destination)) {
    refuse_output(target, "it belongs to the download cache; write the result to another file");
  }
  // A rename would replace a protected file, and root passes every test of access.
  if (exists && (status.st_mode & 0222) == 0) refuse_output(target, "it is read-only");
  check_written(!exists || access(destination.c_str(), W_OK) == 0, target);
  check_written(access(destination.parent_path().c_str(), W_OK) == 0, target);
  return destination;
}

std::string descriptor_path(int descriptor) { return format("/proc/self/fd/{}", descriptor); }

}  // namespace

void refuse_input_as_output(const fs::path& target, const InputFiles& inputs) {
  std::error_code absent;
  if (!fs::is_regular_file(target, absent)) return;
  for (const fs::path& input : inputs) {
    if (fs::is_directory(input, absent)) {
      refuse_input_as_output(target, checkpoint_parts(input));
    } else if (fs::equivalent(input, target, absent)) {
      refuse_output(target, format("it is the input file {}; write the result to another file",
                                   input.string()));
    }
  }
}

void check_output(const fs::path& target, const InputFiles& inputs) {
  checked_destination(target, inputs);
}

OutputFile::OutputFile(const fs::path& target, const InputFiles& inputs)
    : target_(target), destination_(checked_destination(target, inputs)) {
  if (is_stream()) {
    open_stream();
  } else {
    open_draft();
  }
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
  forget_temporary_name();
}

void OutputFile::open_stream() {
  // A plain open would wait for ever, and past cancelling, on a pipe that nobody reads.
  const auto deadline = std::chrono::steady_clock::now() + kPipeReaderWait;
  while (true) {
    descriptor_ = open(target_.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor_ >= 0) break;
    check_written(errno == ENXIO, target_);
    if (std::chrono::steady_clock::now() > deadline) refuse_output(target_, "nothing reads it");
    CancelScope::check();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  fcntl(descriptor_, F_SETFL, O_APPEND);  // and writes block again
}

void OutputFile::open_draft() {
  // What will replace a private file must not be readable meanwhile.
  const mode_t mode = access(destination_.c_str(), F_OK) == 0 ? 0600 : 0666;
  descriptor_ = open(destination_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (descriptor_ >= 0 && access(descriptor_path(descriptor_).c_str(), F_OK) == 0) return;
  if (descriptor_ >= 0) close(descriptor_);
  take_temporary_name([&](const fs::path& name) {
    descriptor_ = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return descriptor_ >= 0;
  });
}

/// Calls `create` with names beside the destination until one is free.
template <class Create>
void OutputFile::take_temporary_name(const Create& create) {
  for (int attempt = 0; temporary_.empty(); ++attempt) {
    const fs::path name =
        destination_.parent_path() / format("suri-{}-{}.partial", getpid(), attempt);
    const bool created = create(name);
    check_written(created || errno == EEXIST, target_);
    if (created) temporary_ = name;
  }
  partial_output = temporary_.c_str();
}

void OutputFile::forget_temporary_name() {
  const char* own = temporary_.c_str();
  partial_output.compare_exchange_strong(own, nullptr);
  temporary_.clear();
}

void OutputFile::require_room(uint64_t bytes) const {
  if (is_stream()) return;
  std::error_code unknown;
  const fs::space_info space = fs::space(destination_.parent_path(), unknown);
  if (space.capacity > 0 && space.free < bytes) {
    refuse_output(target_, format("it needs {}, and the disk has {} free", format_bytes(bytes),
                                  format_bytes(space.free)));
  }
}

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    check_written(written >= 0 || errno == EINTR, target_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void OutputFile::overwrite(uint64_t offset, std::string_view bytes) {
  check_written(lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) >= 0, target_);
  append(bytes);
  check_written(lseek(descriptor_, 0, SEEK_END) >= 0, target_);
}

/// Failures are let pass: some file systems have no permissions, and the file then stays private.
void OutputFile::copy_permissions() const {
  struct stat old {};
  if (stat(destination_.c_str(), &old) != 0) return;
  const bool same_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                          fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(destination_.c_str(), kAccessList, list.data(), list.size());
  if (size > 0) fsetxattr(descriptor_, kAccessList, list.data(), size, 0);
  // Another group gets only what everyone had.
  fchmod(descriptor_, old.st_mode & (same_group ? 0777 : 0707 | (old.st_mode & 07) << 3));
}

bool OutputFile::link_as(const fs::path& name) const {
  const std::string source = descriptor_path(descriptor_);
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void OutputFile::publish() {
  if (is_stream()) return;
  copy_permissions();
  check_written(fsync(descriptor_) == 0, target_);
  if (!temporary_.empty() || !link_as(destination_)) {
    // A link cannot replace an older file, as a rename can.
    take_temporary_name([this](const fs::path& name) { return link_as(name); });
    check_written(std::rename(temporary_.c_str(), destination_.c_str()) == 0, target_);
    forget_temporary_name();
  }
  // The new name is durable once its folder is.
  const int folder = open(destination_.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void OutputFile::clean_up_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    // An ignored signal, as under nohup, stays ignored.
    if (std::signal(signal, remove_partial_output_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

}  // namespace suri
