#include "text/jinja/printing.h"

#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {
namespace {

/// fmt, like Python, writes the shortest digits, with an exponent below 1e-4 and from 1e16.
std::string float_repr(double number) {
  spend(8);
  if (std::isnan(number)) return "nan";
  std::string text = suri::format("{}", number);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string common_escape(int32_t code) {
  if (code == '\\') return "\\\\";
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return {};
}

std::string repr_escape(int32_t code) {
  std::string escaped = common_escape(code);
  if (!escaped.empty() || is_printable(code)) return escaped;
  spend(4);
  if (code <= 0xFF) return suri::format("\\x{:02x}", code);
  return code <= 0xFFFF ? suri::format("\\u{:04x}", code) : suri::format("\\U{:08x}", code);
}

std::string single_quoted_escape(int32_t code) { return code == '\'' ? "\\'" : repr_escape(code); }

std::string utf16_escape(int32_t code) {
  spend(4);
  if (code <= 0xFFFF) return suri::format("\\u{:04x}", code);
  return utf16_escape(0xD800 + ((code - 0x10000) >> 10)) + utf16_escape(0xDC00 + (code & 0x3FF));
}

std::string json_escape(int32_t code) {
  if (code == '"') return "\\\"";
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  std::string escaped = common_escape(code);
  return escaped.empty() && code < ' ' ? utf16_escape(code) : escaped;
}

std::string ascii_json_escape(int32_t code) {
  return code > '~' ? utf16_escape(code) : json_escape(code);
}

void append_repr(Text& out, const Value& value);

void append_string_repr(Text& out, const Value& string) {
  const bool use_double = string.view().find('\'') != kNotFound &&  //
                          string.view().find('"') == kNotFound;
  if (string.is_markup()) out.append("Markup(");
  out.append(use_double ? "\"" : "'");
  append_escaped(out, string, use_double ? repr_escape : single_quoted_escape);
  out.append(use_double ? "\"" : "'");
  if (string.is_markup()) out.append(")");
}

void append_list_repr(Text& out, const List& list) {
  const bool is_tuple = list.type == ListType::kTuple;
  out.append(is_tuple ? "(" : "[");
  for (const Value& item : list.items) {
    if (&item != list.items.data()) out.append(", ");
    append_repr(out, item);
  }
  if (is_tuple && list.items.size() == 1) out.append(",");
  out.append(is_tuple ? ")" : "]");
}

void append_dict_repr(Text& out, const Dict& dict) {
  out.append("{");
  for (const Entry& entry : dict.entries()) {
    if (&entry != dict.entries().data()) out.append(", ");
    append_repr(out, entry.key);
    out.append(": ");
    append_repr(out, entry.value);
  }
  out.append("}");
}

void append_repr(Text& out, const Value& value) {
  spend(2);
  switch (value.kind()) {
    case Kind::kUndefined:
      return out.append("Undefined");
    case Kind::kNone:
      return out.append("None");
    case Kind::kBool:
      return out.append(value.truthy() ? "True" : "False");
    case Kind::kInteger:
      return out.append(std::to_string(value.as_integer()));
    case Kind::kFloat:
      return out.append(float_repr(value.as_real()));
    case Kind::kString:
      return append_string_repr(out, value);
    case Kind::kList:
      return append_list_repr(out, value.as_list());
    case Kind::kDict:
      return append_dict_repr(out, value.as_dict());
    case Kind::kObject:
      return out.append(suri::format("<{}>", value.type_name()));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (value.is_string()) {
      out_.append("\"");
      append_escaped(out_, value, style_.ensure_ascii ? ascii_json_escape : json_escape);
      out_.append("\"");
    } else if (value.is_dict()) {
      write_dict(value);
    } else if (value.is_list(ListType::kList) || value.is_list(ListType::kTuple)) {
      write_list(value.as_list().items);
    } else {
      out_.append(scalar(value));
    }
  }

  Value result() { return Value::string(std::move(out_)); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.kind() == Kind::kBool) return value.truthy() ? "true" : "false";
    if (value.is_integer()) return std::to_string(value.as_integer());
    if (!value.is_number()) value.fail_expected("a value that JSON can hold");
    const double number = value.as_real();
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
    return float_repr(number);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(*style_.indent, level_);
  }

  void start_item(bool is_first) {
    spend(2);
    if (!is_first) out_.append(style_.item_separator);
    break_line();
  }

  void write_list(const Items& items) {
    out_.append("[");
    ++level_;
    for (const Value& item : items) {
      start_item(&item == items.data());
      write(item);
    }
    --level_;
    if (!items.empty()) break_line();
    out_.append("]");
  }

  void write_dict(const Value& dict) {
    const Entries& entries = dict.as_dict().entries();
    const Positions order = style_.sort_keys ? sorted_order(items_of(dict), false) : Positions();
    out_.append("{");
    ++level_;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Entry& entry = entries[style_.sort_keys ? order[i] : i];
      start_item(i == 0);
      write(entry.key.is_string() ? entry.key : Value::string(scalar(entry.key)));
      out_.append(style_.key_separator);
      write(entry.value);
    }
    --level_;
    if (!entries.empty()) break_line();
    out_.append("}");
  }

  const JsonStyle& style_;
  Text out_;
  int level_ = 0;
};

}  // namespace

void append_string(Text& out, const Value& value) {
  if (value.is_string()) {
    out.append(value);
  } else if (!value.is_undefined()) {
    append_repr(out, value);
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  return value.is_undefined() ? Value::string("") : to_repr(value);
}

Value to_repr(const Value& value) {
  Text out;
  append_repr(out, value);
  return Value::string(std::move(out));
}

Value to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.result();
}

}  // namespace suri::jinja
