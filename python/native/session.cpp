#include "session.h"

#include <set>
#include <stdexcept>

#include "base/os/process.h"
#include "interpreter.h"

namespace suri::python {
namespace {

std::set<Session*> sessions;

}  // namespace

LoadOptions Loading::attach(LoadOptions options) {
  options.progress = [this](std::string_view task, uint64_t done, uint64_t total) {
    if (cancelled_ || is_exiting()) throw std::runtime_error("loading was cancelled");
    const std::lock_guard lock(mutex_);
    status_ = {std::string(task), done, total};
  };
  return options;
}

Loading::Status Loading::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

Session::Session(const std::string& source, const LoadOptions& options)
    : process_(os::process_id()),
      model_(without_gil([&] { return std::make_shared<Model>(source, options); })) {
  sessions.insert(this);
}

Session::~Session() {
  sessions.erase(this);
  close();
}

void Session::require_open() const {
  if (closed_) throw std::runtime_error("the model is closed");
  if (is_inherited()) {
    throw std::runtime_error(
        "the model was loaded before this process was forked, and its threads stayed behind; load "
        "it in the child, or use multiprocessing's \"spawn\" start method");
  }
}

std::shared_ptr<Model> Session::model() const {
  require_open();
  return model_;
}

bool Session::is_inherited() const { return os::process_id() != process_; }

std::shared_ptr<Model> Session::detach() {
  closed_ = true;
  if (is_inherited()) leak(model_);
  return std::move(model_);
}

void Session::close() {
  std::shared_ptr<Model> model = detach();
  if (model) without_gil([&] { model.reset(); });
}

void Session::close_all() {
  for (Session* session : sessions) session->detach();
}

}  // namespace suri::python
