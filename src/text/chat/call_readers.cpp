#include "text/chat/call_readers.h"

#include <algorithm>
#include <utility>

#include "text/chat/json_text.h"

namespace suri::chat {
namespace {

using Step = JsonScanner::Step;

/// Longer tags and headers are ordinary text.
constexpr size_t kMaxTagBytes = 1024;

bool agrees(std::string_view text, std::string_view marker) {
  return text.starts_with(marker) || marker.starts_with(text);
}

Types type_of(std::string_view json) {
  constexpr Types kTypes[] = {kNull, kBoolean, kBoolean, kString, kArray, kObject};
  const size_t index = std::string_view("ntf\"[{").find(json[0]);
  return index == std::string_view::npos ? kNumber : kTypes[index];
}

Parameter find_parameter(const Tools& tools, std::string_view tool_name, std::string_view name) {
  const auto tool = tools.by_name.find(tool_name);
  if (tool == tools.by_name.end()) return {};
  const auto parameter = tool->second.parameters.find(name);
  return parameter == tool->second.parameters.end() ? Parameter{} : parameter->second;
}

}  // namespace

CallStep JsonCallReader::push(char byte, const ReplySyntax& syntax, CallText& call) {
  if (state_ == State::key) return push_key(byte, syntax, call);
  if (state_ == State::value) return push_value(byte, syntax, call);
  if (is_space(byte)) return CallStep::more;
  if (state_ == State::start) {
    if (byte == '[' && syntax.call.body == CallBody::json_list && !is_in_list_) {
      is_in_list_ = true;
      return CallStep::more;
    }
    if (byte != '{') return CallStep::broken;
    state_ = State::before_key;
  } else if (state_ == State::colon) {
    if (byte != ':') return CallStep::broken;
    state_ = State::value;
  } else if (byte == '}' && !call.name.empty()) {
    if (!has_arguments_) call.arguments = "{}";
    return CallStep::done;
  } else if (state_ == State::before_key && byte == '"') {
    state_ = State::key;
    return push_key(byte, syntax, call);
  } else if (state_ == State::after_value && byte == ',') {
    state_ = State::before_key;
  } else {
    return CallStep::broken;
  }
  return CallStep::more;
}

CallStep JsonCallReader::push_key(char byte, const ReplySyntax& syntax, const CallText& call) {
  if (scanner_.push(byte, json_) == Step::more) return CallStep::more;
  if (json_ == "\"name\"" && call.name.empty()) {
    member_ = Member::name;
  } else if ((json_ == "\"arguments\"" || json_ == "\"parameters\"") && !has_arguments_) {
    member_ = Member::arguments;
  } else if (json_ == "\"type\"" ||
             (json_ == "\"id\"" && syntax.call.body != CallBody::bare_json)) {
    member_ = Member::other;
  } else {
    return CallStep::broken;
  }
  scanner_ = {};
  json_.clear();
  state_ = State::colon;
  return CallStep::more;
}

CallStep JsonCallReader::push_value(char byte, const ReplySyntax& syntax, CallText& call) {
  if (member_ == Member::arguments && byte == '{' && json_.empty() && !scanner_.is_holding()) {
    is_streaming_ = true;
  }
  const Step step = scanner_.push(byte, is_streaming_ ? call.arguments : json_);
  call.is_holding = step == Step::broken || scanner_.is_holding();
  if (step == Step::more) return CallStep::more;
  if (step == Step::broken || !end_value(syntax, call)) return CallStep::broken;
  scanner_ = {};
  json_.clear();
  is_streaming_ = false;
  state_ = State::after_value;
  if (step == Step::done) return CallStep::more;
  const CallStep next = push(byte, syntax, call);
  call.is_holding = next == CallStep::broken;
  return next;
}

bool JsonCallReader::end_value(const ReplySyntax& syntax, CallText& call) {
  if (member_ == Member::name) {
    std::string name = json_unquoted(json_).value_or("");
    // With no marker, only the name tells a call from an answer in JSON.
    const bool is_bare = syntax.call.body == CallBody::bare_json;
    if (is_bare ? !syntax.tools->by_name.contains(name) : !is_tool_name(name)) return false;
    call.name = std::move(name);
  } else if (member_ == Member::arguments) {
    has_arguments_ = true;
    if (is_streaming_) return true;
    // Some models write the object inside a string, as OpenAI's protocol does.
    const auto json = json_ == "null" ? "{}" : mended_json(json_unquoted(json_).value_or(""));
    if (!json || !json->starts_with('{')) return false;
    call.arguments = *json;
  }
  return true;
}

CallStep NamedCallReader::push(char byte, const ReplySyntax& /*syntax*/, CallText& call) {
  if (call.name.empty()) {
    if (byte != '{') {
      header_ += byte;
      return header_.size() > kMaxTagBytes ? CallStep::broken : CallStep::more;
    }
    const std::string_view header = trimmed(header_);
    const size_t end = std::min(header.find(kCallIdMarker), header.find(kArgumentsMarker));
    const std::string_view name = trimmed(header.substr(0, end));
    if (!header.ends_with(kArgumentsMarker) || !is_tool_name(name)) return CallStep::broken;
    call.name = name;
  }
  const Step step = scanner_.push(byte, call.arguments);
  call.is_holding = step == Step::broken || scanner_.is_holding();
  if (step == Step::broken) return CallStep::broken;
  return step == Step::more ? CallStep::more : CallStep::done;
}

CallStep XmlCallReader::push(char byte, const ReplySyntax& syntax, CallText& call) {
  if (is_in_value_) {
    push_value(byte, syntax, call);
    call.is_holding = !tag_.empty();
    return CallStep::more;
  }
  if (tag_.empty() && is_space(byte)) return CallStep::more;
  tag_ += byte;
  const bool is_known = call.name.empty()
                            ? agrees(tag_, kFunctionOpener)
                            : agrees(tag_, kParameterOpener) || agrees(tag_, kFunctionCloser);
  if (!is_known || tag_.size() > kMaxTagBytes) return CallStep::broken;
  if (byte != '>') return CallStep::more;
  const CallStep step = end_tag(syntax, call);
  tag_.clear();
  return step;
}

CallStep XmlCallReader::end_tag(const ReplySyntax& syntax, CallText& call) {
  if (tag_ == kFunctionCloser) {
    call.arguments += '}';
    return CallStep::done;
  }
  tag_.pop_back();
  const std::string_view name = trimmed(std::string_view(tag_).substr(tag_.find('=') + 1));
  if (call.name.empty()) {
    if (!is_tool_name(name)) return CallStep::broken;
    call.name = name;
    call.arguments = "{";
    return CallStep::more;
  }
  const Parameter parameter = find_parameter(*syntax.tools, call.name, name);
  types_ = parameter.types;
  is_text_ = syntax.is_constrained ? parameter.is_text : types_ == kString;
  key_ = (has_parameters_ ? ", " : "") + json_quoted(name) + ": ";
  if (is_text_) call.arguments += key_ + '"';
  has_parameters_ = is_in_value_ = is_at_value_start_ = true;
  return CallStep::more;
}

void XmlCallReader::push_value(char byte, const ReplySyntax& syntax, CallText& call) {
  // One line break on each side of a value belongs to the tags.
  if (std::exchange(is_at_value_start_, false) && byte == '\n') return;
  tag_ += byte;
  const auto closer = [&] { return std::string_view(tag_).substr(tag_.starts_with('\n') ? 1 : 0); };
  while (!kParameterCloser.starts_with(closer())) {
    if (is_text_) {
      append_escaped(tag_[0], call.arguments);
    } else {
      value_ += tag_[0];
    }
    tag_.erase(0, 1);
  }
  if (closer() != kParameterCloser) return;
  call.arguments += is_text_ ? "\"" : key_ + typed_value(syntax);
  tag_.clear();
  value_.clear();
  is_in_value_ = false;
}

std::string XmlCallReader::typed_value(const ReplySyntax& syntax) const {
  if (const auto json = mended_json(value_)) {
    // The grammar has the model write JSON, quotes included. Otherwise quotes are part of a text.
    const Types type = type_of(*json);
    const bool may_be_text = !syntax.is_constrained && (types_ & kString) != 0;
    if (!may_be_text || (type != kString && (types_ & type) != 0)) return *json;
  }
  return json_quoted(value_);
}

CallReader make_call_reader(CallBody body) {
  if (body == CallBody::xml) return XmlCallReader();
  if (body == CallBody::name_then_json) return NamedCallReader();
  return JsonCallReader();
}

}  // namespace suri::chat
