#include "text/chat/call_readers.h"

#include <algorithm>
#include <utility>

#include "text/chat/json_text.h"

namespace suri::chat {
namespace {

using Step = JsonScanner::Step;
using Result = CallStep::Result;

Types type_of(std::string_view json) {
  constexpr Types kTypes[] = {kNull, kBoolean, kBoolean, kString, kArray, kObject};
  const size_t index = std::string_view("ntf\"[{").find(json[0]);
  return index == std::string_view::npos ? kNumber : kTypes[index];
}

CallStep after_scanning(Step step, size_t size) {
  if (step == Step::broken) return {Result::broken};
  return {step == Step::more ? Result::more : Result::done, size};
}

/// Null if the tool was not offered.
const Tool* called_tool(const ReplySyntax& syntax, const CallText& call) {
  const auto found = syntax.tools->by_name.find(call.name);
  return found == syntax.tools->by_name.end() ? nullptr : &found->second;
}

bool takes_no_arguments(const ReplySyntax& syntax, const CallText& call) {
  const Tool* tool = called_tool(syntax, call);
  return tool != nullptr && tool->parameters.empty();
}

}  // namespace

BracketReader::BracketReader(const ArgumentFormat& format)
    : raw_quote_(format.has_raw_strings() ? std::string_view(format.quote) : ""),
      is_code_(format.notation == Notation::code) {}

CallStep BracketReader::read(std::string_view text, bool at_end, CallText& call) {
  // Templates that write code escape nothing, so a quote ends a string only where a string can end.
  if (is_code_ && scanner_.would_end_string(text[0])) {
    const size_t next = text.find_first_not_of(kSpaces, 1);
    if (next == std::string_view::npos) {
      if (!at_end) return {Result::waits};
    } else if (std::string_view(",:=)]}").find(text[next]) == std::string_view::npos) {
      scanner_.push('\\', call.arguments);
    }
  }
  if (!scanner_.is_in_quotes()) {
    if (!raw_quote_.empty() && text.starts_with(raw_quote_)) {
      return after_scanning(scanner_.push_raw_quote(call.arguments), raw_quote_.size());
    }
    if (!at_end && (raw_quote_.starts_with(text) || text == "<")) return {Result::waits};
    // The model has left out a brace before the tag that closes the call.
    if (!scanner_.is_in_raw_string() && text.starts_with("</") && finish(call)) {
      return {Result::done};
    }
  }
  return after_scanning(scanner_.push(text[0], call.arguments), 1);
}

CallStep ObjectReader::read(std::string_view text, bool at_end, CallText& call) {
  const char byte = text[0];
  if (state_ == State::value && json_.empty()) {
    if (is_space(byte) && member_ == Member::arguments) return {Result::more, 1};
    if (byte == '{' && member_ == Member::arguments) state_ = State::arguments;
  }
  if (state_ == State::arguments) {
    const CallStep step = arguments_.read(text, at_end, call);
    if (step.result != Result::done) return step;
    has_arguments_ = true;
    state_ = State::after_value;
    return {Result::more, step.size};
  }
  if (state_ != State::key && state_ != State::value) return read_punctuation(byte, call);

  const Step step = scanner_.push(byte, json_);
  if (step == Step::more) return {Result::more, 1};
  const size_t size = step == Step::done ? 1 : 0;
  const bool is_key = state_ == State::key;
  if (step == Step::broken || !(is_key ? end_key(call) : end_value(call))) {
    return {Result::broken, size};
  }
  scanner_ = {};
  json_.clear();
  state_ = is_key ? State::colon : State::after_value;
  return {Result::more, size};
}

CallStep ObjectReader::read_punctuation(char byte, CallText& call) {
  if (is_space(byte)) return {Result::more, 1};
  if (state_ == State::start || (state_ == State::after_value && byte == ',')) {
    state_ = State::before_key;
  } else if (state_ == State::colon) {
    if (byte != ':') return {Result::broken};
    state_ = State::value;
  } else if (byte == '}' && !call.name.empty()) {
    if (!has_arguments_) call.arguments = "{}";
    return {Result::done, 1};
  } else if (byte == '<' && finish(call)) {
    return {Result::done};
  } else if (state_ == State::before_key && (byte == '"' || byte == '\'')) {
    state_ = State::key;
    return {Result::more};
  } else {
    return {Result::broken};
  }
  return {Result::more, 1};
}

bool ObjectReader::end_key(const CallText& call) {
  const std::string key = json_unquoted(json_).value_or("");
  const std::vector<std::string>& own = syntax_->call.object_keys;
  const auto place = std::find(own.begin(), own.end(), key);
  const ptrdiff_t index = place == own.end() ? -1 : place - own.begin();
  if (index == 0 || key == "name") {
    member_ = Member::name;
    return call.name.empty();
  }
  if (index == 1 || key == "arguments" || key == "parameters") {
    member_ = Member::arguments;
    return !has_arguments_;
  }
  member_ = Member::other;
  // An id beside a name, with no marker, is more likely to be an answer in JSON.
  return index > 1 || key == "type" || (key == "id" && !needs_offered_name_);
}

bool ObjectReader::end_value(CallText& call) {
  if (member_ == Member::name) {
    std::string name = json_unquoted(json_).value_or("");
    if (needs_offered_name_ ? !syntax_->tools->by_name.contains(name) : !is_tool_name(name)) {
      return false;
    }
    call.name = std::move(name);
  } else if (member_ == Member::arguments) {
    // Some models write the object inside a string, as OpenAI's protocol does.
    const auto json = json_ == "null" ? "{}" : mended_json(json_unquoted(json_).value_or(""));
    if (!json || !json->starts_with('{')) return false;
    has_arguments_ = true;
    call.arguments = *json;
  }
  return true;
}

bool ObjectReader::finish(CallText& call) {
  if (call.name.empty()) return false;
  if (state_ == State::arguments) return arguments_.finish(call);
  if (state_ != State::after_value) return false;
  if (!has_arguments_ && takes_no_arguments(*syntax_, call)) {
    call.arguments = "{}";
    has_arguments_ = true;
  }
  return has_arguments_;
}

std::optional<std::string> ObjectReader::interruption() const {
  return has_arguments_ ? std::nullopt : arguments_.interruption();
}

TagReader::TagReader(const ReplySyntax& syntax)
    : syntax_(&syntax), format_(&syntax.call.arguments) {
  const CallFormat& call = syntax.call;
  if (is_blank(call.tail)) return;
  // No valid text has this byte, so the match stays partial until the reply ends.
  const Atom never{Atom::Kind::symbol, "\xff"};
  reply_end_ = joined({call.tail, call.closer, {&never, 1}});
  next_call_ = joined({call.tail, call.separator.value_or(Markup()), call.heads[0]});
}

CallStep TagReader::read(std::string_view text, bool at_end, CallText& call) {
  if (is_in_value_) return read_value(text, at_end, call);
  if (is_space(text[0])) return {Result::more, 1};
  const Match argument = match(format_->before_value, text, at_end);
  if (argument.is_partial()) return {Result::waits};
  if (argument.is_whole()) {
    begin_value(argument.filling, call);
    return {Result::more, argument.size};
  }
  const Match separator = match(format_->separator, text, at_end);
  if (separator.is_whole()) return {Result::more, separator.size};

  // Any piece of what follows a call ends it, and is left for the owner to drop.
  Longest end{.waits = separator.is_partial()};
  for (const Marker& marker : syntax_->markers) {
    if (marker.place == Marker::Place::after_call) end.offer(match(marker.markup, text, at_end));
  }
  if (!end.best.is_whole()) {
    const Match doubled = match(format_->after_value, text, at_end);
    if (doubled.is_whole()) return {Result::more, doubled.size};
    return {end.waits || doubled.is_partial() ? Result::waits : Result::broken};
  }
  call.arguments += is_begun_ ? "}" : "{}";
  return {Result::done};
}

bool TagReader::is_new_parameter(std::string_view key, const CallText& call) const {
  const Tool* tool = called_tool(*syntax_, call);
  return tool != nullptr && tool->parameters.contains(key) && !seen_keys_.contains(key);
}

void TagReader::begin_value(const Filling& filling, CallText& call) {
  seen_keys_.emplace(filling.key);
  Parameter parameter;
  if (const Tool* tool = called_tool(*syntax_, call)) {
    is_enforced_ = syntax_->enforces(*tool);
    const auto& parameters = tool->parameters;
    if (const auto found = parameters.find(filling.key); found != parameters.end()) {
      parameter = found->second;
    }
  }
  types_ = parameter.types;
  is_json_ = format_->has_json_values || is_enforced_ || !filling.type.empty();
  if (!filling.type.empty()) {
    is_text_ = filling.type == format_->text_type;
  } else {
    is_text_ = !format_->has_json_values && (is_enforced_ ? parameter.is_text : types_ == kString);
  }

  if (!std::exchange(is_begun_, true)) call.arguments += '{';
  key_ = (has_members_ ? ", " : "") + json_quoted(filling.key) + ": ";
  if (is_text_) call.arguments += key_ + '"';
  has_members_ |= is_text_;
  const std::string tag = spell(format_->before_value, filling);
  padding_ = tag.substr(tag.find_last_not_of(kSpaces) + 1);
  is_in_value_ = true;
}

CallStep TagReader::read_value(std::string_view text, bool at_end, CallText& call) {
  const char byte = text[0];
  if (padding_.starts_with(byte)) {
    padding_.erase(0, 1);
    return {Result::more, 1};
  }
  padding_.clear();
  if (!is_space(byte) && !enforced_json_.is_in_quotes()) {
    Longest end;
    end.offer(match(format_->after_value, text, at_end));
    bool is_left_open = false;
    if (!is_enforced_ && !end.best.is_whole()) {
      const Match last = match(reply_end_, text, false);
      const Match next = match(next_call_, text, at_end, {syntax_->tools.get(), true});
      end.waits |= !at_end && (last.is_partial() || next.is_partial());
      is_left_open = next.is_whole() || (at_end && last.is_partial() && last.atoms > 0);
      if (find_tag(tight(format_->before_value)) == 0) {
        const Match other = match(format_->before_value, text, at_end);
        end.waits |= other.is_partial();
        is_left_open |= other.is_whole() && is_new_parameter(other.filling.key, call);
      }
    }
    if (end.best.is_whole() || is_left_open) {
      end_value(call);
      return {Result::more, end.best.size};
    }
    if (end.waits) return {Result::waits};
  }
  value_ += byte;
  if (std::string unused; is_enforced_ && !is_text_ && !is_json_done_) {
    is_json_done_ = enforced_json_.push(byte, unused) != Step::more;
  }
  if (is_text_ && !is_space(byte) && !format_->has_cdata) {
    for (const char each : std::exchange(value_, {})) append_escaped(each, call.arguments);
  }
  return {Result::more, 1};
}

void TagReader::end_value(CallText& call) {
  const std::string tag = spell(format_->after_value);
  const std::string padding = tag.substr(0, tag.find_first_not_of(kSpaces));
  if (value_.ends_with(padding)) value_.resize(value_.size() - padding.size());
  if (format_->has_cdata && value_.starts_with(kCdataOpener) && value_.ends_with(kCdataCloser)) {
    value_.resize(value_.size() - kCdataCloser.size());
    value_.erase(0, kCdataOpener.size());
  }
  call.arguments += is_text_ ? json_quoted(value_).substr(1) : key_ + typed_value();
  value_.clear();
  enforced_json_ = {};
  is_json_done_ = false;
  has_members_ = true;
  is_in_value_ = false;
}

std::string TagReader::typed_value() const {
  if (const auto json = mended_json(value_)) {
    // Where a value may be text, quotes are part of it.
    const Types type = type_of(*json);
    const bool may_be_text = !is_json_ && (types_ & kString) != 0;
    if (!may_be_text || (type != kString && (types_ & type) != 0)) return *json;
  }
  return json_quoted(value_);
}

bool TagReader::finish(CallText& call) {
  if (!is_begun_ && !takes_no_arguments(*syntax_, call)) return false;
  if (is_in_value_) end_value(call);
  call.arguments += is_begun_ ? "}" : "{}";
  return true;
}

std::optional<std::string> TagReader::interruption() const {
  return std::string(is_in_value_ && is_text_ ? "\"" : "") + (has_members_ ? ", " : "");
}

CallReader make_call_reader(const ReplySyntax& syntax, const Marker& marker) {
  if (marker.action == Marker::Action::object_call) {
    return ObjectReader(syntax, marker.trust != Marker::Trust::any_name);
  }
  const ArgumentFormat& arguments = syntax.call.arguments;
  if (arguments.notation == Notation::tags) return TagReader(syntax);
  return BracketReader(arguments);
}

}  // namespace suri::chat
