#include "server/protocols/go_template.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "server/http/http.h"

namespace suri::server::ollama {
namespace {

constexpr std::string_view kGoBlanks = " \t\r\n";

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kGoBlanks), text.size()));
}

std::string_view without_trailing_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kGoBlanks) + 1);
}

class GoRenderer {
 public:
  explicit GoRenderer(const TemplateValues& values) : values_(values) {}

  void write(std::string_view text) {
    if (false_branches_ > 0 || reached_response_) return;
    text_ += text;
    if (text_.size() > kMaxTextBytes) {
      fail("\"template\" gives a prompt of over {} MiB", kMaxTextBytes >> 20);
    }
  }

  void act(std::string_view action) {
    if (action.starts_with("/*")) return;
    if (action.starts_with("if ")) {
      open_branch(!variable(without_leading_blanks(action.substr(3))).empty());
    } else if (action == "else") {
      open_branch(!close_branch());
    } else if (action == "end") {
      close_branch();
    } else {
      write(variable(action));
      reached_response_ |= action == ".Response" && false_branches_ == 0;
    }
  }

  std::string finish() {
    if (!branches_.empty()) throw Error("\"template\" has an {{ if }} with no {{ end }}");
    return std::move(text_);
  }

 private:
  std::string_view variable(std::string_view name) const {
    if (name == ".System") return values_.system;
    if (name == ".Prompt") return values_.prompt;
    if (name == ".Suffix") return values_.suffix;
    if (name == ".Response") return "";
    fail(
        "\"template\" uses '{}', but may use only .System, .Prompt, .Suffix, .Response, if, else "
        "and end; render it yourself and send \"raw\"",
        name.substr(0, 60));
  }

  void open_branch(bool taken) {
    branches_.push_back(taken);
    false_branches_ += taken ? 0 : 1;
  }

  /// Returns whether it was taken.
  bool close_branch() {
    if (branches_.empty())
      throw Error("\"template\" has an {{ else }} or {{ end }} with no {{ if }}");
    const bool taken = branches_.back();
    branches_.pop_back();
    false_branches_ -= taken ? 0 : 1;
    return taken;
  }

  const TemplateValues& values_;
  std::string text_;
  std::vector<bool> branches_;
  size_t false_branches_ = 0;
  bool reached_response_ = false;
};

}  // namespace

std::string render_go_template(std::string_view source, const TemplateValues& values) {
  GoRenderer renderer(values);
  for (size_t open = source.find("{{"); open != source.npos; open = source.find("{{")) {
    const size_t close = source.find("}}", open);
    if (close == source.npos) throw Error("\"template\" has a {{ with no }}");
    std::string_view before = source.substr(0, open);
    std::string_view action = source.substr(open + 2, close - open - 2);
    source.remove_prefix(close + 2);
    if (action.starts_with('-')) {
      action.remove_prefix(1);
      before = without_trailing_blanks(before);
    }
    if (action.ends_with('-')) {
      action.remove_suffix(1);
      source = without_leading_blanks(source);
    }
    renderer.write(before);
    renderer.act(without_leading_blanks(without_trailing_blanks(action)));
  }
  renderer.write(source);
  return renderer.finish();
}

}  // namespace suri::server::ollama
