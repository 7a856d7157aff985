#include "cli/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/console.h"
#include "suri/error.h"

namespace suri::cli {
namespace {

std::atomic<const char*> unpublished_path = nullptr;

void remove_unpublished_and_die(int signal) {
  if (const char* path = unpublished_path) unlink(path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void clean_up_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    // An ignored signal, as under nohup, stays ignored.
    if (std::signal(signal, remove_unpublished_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& target) : target_(target) {
  std::error_code unknown;
  if (const auto status = std::filesystem::status(target, unknown); exists(status)) {
    if (!is_regular_file(status)) {
      throw Error("cannot write " + target.string() + ": it exists and is not a regular file");
    }
    target_ = canonical(target);  // so that a link is written through, not replaced
  }
  clean_up_on_signals();
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = target_.parent_path() / format("suri-%d-%d.partial", getpid(), attempt);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    check(descriptor_ >= 0 || errno == EEXIST);
  }
  unpublished_path = temporary_.c_str();
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (unpublished_path != nullptr) unlink(temporary_.c_str());
  unpublished_path = nullptr;
}

void OutputFile::append(std::string_view bytes) {
  overwrite(size_, bytes);
  size_ += bytes.size();
}

void OutputFile::overwrite(uint64_t offset, std::string_view bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(descriptor_, bytes.data() + done, bytes.size() - done,
                                   static_cast<off_t>(offset + done));
    check(written >= 0 || errno == EINTR);
    if (written > 0) done += written;
  }
}

void OutputFile::publish() {
  check(fsync(descriptor_) == 0);
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  unpublished_path = nullptr;
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) throw Error(format("cannot write %s: %s", target_.c_str(), std::strerror(errno)));
}

}  // namespace suri::cli
