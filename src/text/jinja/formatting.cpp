#include "text/jinja/formatting.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {
namespace {

constexpr int64_t kMaxFloatPrecision = 100;

struct Spec {
  Value fill = Value::string(" ");
  /// One of `<>^=`, or zero for the type's default.
  char align = 0;
  char sign = 0;
  char grouping = 0;
  int64_t width = 0;
  int64_t precision = -1;
  char type = 0;
};

/// Reads a pattern. It keeps offsets, not views, since looking a field up may move the bytes.
class Cursor {
 public:
  explicit Cursor(Value string) : string_(std::move(string)) { spend(string_.view().size() / 2); }

  bool done() const { return offset_ == string_.view().size(); }

  /// Takes the next character if it is one of `set`, or returns zero.
  char take(std::string_view set) {
    if (done() || set.find(string_.view()[offset_]) == kNotFound) return 0;
    return string_.view()[offset_++];
  }

  Value take_until(std::string_view set) {
    const size_t begin = offset_;
    offset_ = std::min(string_.view().find_first_of(set, begin), string_.view().size());
    return string_.substring(begin, offset_);
  }

  /// The character just taken, with its mark.
  Value last() const { return string_.substring(offset_ - 1, offset_); }

  int64_t take_number() {
    int64_t number = 0;
    while (const char digit = take("0123456789")) {
      number = std::min<int64_t>(number * 10 + (digit - '0'), INT32_MAX);
    }
    return number;
  }

 private:
  Value string_;
  size_t offset_ = 0;
};

std::string integer_digits(int64_t number, char type) {
  const auto bits = static_cast<uint64_t>(number);
  const uint64_t magnitude = number < 0 ? 0 - bits : bits;
  const std::string pattern = {'{', ':', type, '}'};
  return suri::format(fmt::runtime(pattern), magnitude);
}

std::string real_digits(double number, const Spec& spec) {
  if (spec.precision > kMaxFloatPrecision) {
    fail("a precision passed the limit of {} digits", kMaxFloatPrecision);
  }
  spend(200);
  const double magnitude = std::abs(number);
  if (spec.type == 0 && spec.precision < 0) {
    return std::string(to_repr(Value::real(magnitude)).view());
  }
  const int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  if (spec.type == '%') return suri::format("{:.{}f}%", magnitude * 100, precision);
  const std::string pattern = suri::format("{{:.{}{}}}", precision, spec.type ? spec.type : 'g');
  return suri::format(fmt::runtime(pattern), magnitude);
}

void append_padded(Text& out, std::string_view sign, const Value& body, const Spec& spec,
                   char default_align) {
  const char align = spec.align != 0 ? spec.align : default_align;
  const auto length = static_cast<int64_t>(string_length(body) + sign.size());
  const int64_t margin = std::max<int64_t>(spec.width - length, 0);
  int64_t left = align == '<' ? 0 : margin;
  if (align == '^') left = margin / 2;
  if (align == '=') out.append(sign);
  out.append_repeated(spec.fill, left);
  if (align != '=') out.append(sign);
  out.append(body);
  out.append_repeated(spec.fill, margin - left);
}

void append_text(Text& out, const Value& string, const Spec& spec) {
  const Value shown = spec.precision < 0 ? string : code_point_range(string, 0, spec.precision);
  append_padded(out, "", shown, spec, '<');
}

void append_number(Text& out, const Value& number, Spec spec) {
  if (spec.type == 0 && number.is_integer()) spec.type = 'd';
  const bool whole = std::string_view("dxXob").find(spec.type) != kNotFound;
  std::string digits =
      whole ? integer_digits(number.as_integer(), spec.type) : real_digits(number.as_real(), spec);
  if (spec.grouping != 0) {
    size_t end = std::min(digits.find_first_not_of("0123456789"), digits.size());
    while (end > 3) digits.insert(end -= 3, 1, spec.grouping);
  }
  std::string sign(spec.sign == '+' || spec.sign == ' ' ? 1 : 0, spec.sign);
  if (std::signbit(number.as_real())) sign = '-';
  append_padded(out, sign, Value::string(digits), spec, '>');
}

Spec read_percent_spec(Cursor& cursor) {
  Spec spec;
  spec.align = '>';
  bool zeros = false;
  while (const char flag = cursor.take("-+ 0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    zeros = zeros || flag == '0';
  }
  spec.width = cursor.take_number();
  if (cursor.take(".") != 0) spec.precision = cursor.take_number();
  spec.type = cursor.take("srdiuxXoeEfFgG");
  if (spec.type == 0) fail("a % format has an unsupported conversion");
  if (spec.type == 'i' || spec.type == 'u') spec.type = 'd';
  if (zeros && spec.align == '>' && spec.type != 's' && spec.type != 'r') {
    spec.align = '=';
    spec.fill = Value::string("0");
  }
  return spec;
}

Spec read_brace_spec(const Value& text) {
  Spec spec;
  const size_t second = skip_code_points(text.view(), 1);
  const bool has_fill = second < text.view().size() &&
                        std::string_view("<>^=").find(text.view()[second]) != kNotFound;
  if (has_fill) spec.fill = text.substring(0, second);
  Cursor cursor(text.substring(has_fill ? second : 0, text.view().size()));
  spec.align = cursor.take("<>^=");
  spec.sign = cursor.take("+- ");
  if (cursor.take("0") != 0 && !has_fill) {
    spec.fill = Value::string("0");
    if (spec.align == 0) spec.align = '=';
  }
  spec.width = cursor.take_number();
  spec.grouping = cursor.take(",_");
  if (cursor.take(".") != 0) spec.precision = cursor.take_number();
  spec.type = cursor.take("sdxXobeEfFgG%");
  if (!cursor.done()) fail("the format '{}' is not supported", excerpt(text.view()));
  return spec;
}

Value number_or_name(const Value& text) {
  Cursor cursor(text);
  const int64_t number = cursor.take_number();
  return cursor.done() ? Value::integer(number) : text;
}

const Value& argument_at(const Items& arguments, size_t index) {
  if (index >= arguments.size()) fail("a format has more fields than arguments");
  return arguments[index];
}

const Value& argument_named(const Dict& arguments, const Value& name) {
  const Value* found = arguments.find(name);
  if (found == nullptr) fail("a format needs the argument '{}'", excerpt(name.view()));
  return *found;
}

/// Follows `.name` and `[key]`.
Value read_accessors(Cursor& cursor, Value value) {
  while (const char opener = cursor.take(".[")) {
    if (opener == '.') {
      value = get_attribute(value, cursor.take_until(".[!:}"));
    } else {
      value = get_item(value, number_or_name(cursor.take_until("]")));
      cursor.take("]");
    }
  }
  return value;
}

void append_brace_field(Text& out, Cursor& cursor, Value value) {
  if (cursor.take("!") != 0) {
    const char conversion = cursor.take("rs");
    if (conversion == 0) fail("a format has an unsupported conversion");
    value = conversion == 'r' ? to_repr(value) : to_string(value);
  }
  const Value spec_text = cursor.take(":") != 0 ? cursor.take_until("}") : Value();
  if (cursor.take("}") == 0) fail("a format has an unmatched brace");
  if (!spec_text.truthy()) return append_string(out, value);
  const Spec spec = read_brace_spec(spec_text);
  if (spec.type == 's' || (spec.type == 0 && value.is_string())) {
    append_text(out, value, spec);
  } else {
    append_number(out, value, spec);
  }
}

}  // namespace

Value format_percent(const Value& pattern, const Value& operand) {
  const bool is_tuple = operand.is_list(ListType::kTuple);
  const Items arguments = is_tuple ? items_of(operand) : Items{operand};
  size_t next = 0;
  Text out;
  for (Cursor cursor(pattern);;) {
    out.append(cursor.take_until("%"));
    if (cursor.take("%") == 0) break;
    if (cursor.take("%") != 0) {
      out.append(cursor.last());
      continue;
    }
    Value value;
    if (cursor.take("(") != 0) {
      value = argument_named(operand.as_dict(), cursor.take_until(")"));
      cursor.take(")");
    } else {
      value = argument_at(arguments, next++);
    }
    const Spec spec = read_percent_spec(cursor);
    if (spec.type == 's' || spec.type == 'r') {
      append_text(out, spec.type == 's' ? to_string(value) : to_repr(value), spec);
    } else if (spec.type == 'd' && !value.is_integer()) {
      append_number(out, Value::integer(to_integer(value.as_real())), spec);
    } else {
      append_number(out, value, spec);
    }
  }
  // Python lets an operand that has subscripts go unused, taking it for a mapping.
  const bool is_mapping =
      !is_tuple && (operand.is_dict() || operand.is_indexable_list() || operand.is_undefined());
  if (next < arguments.size() && !is_mapping) fail("a format has more arguments than fields");
  return Value::string(std::move(out));
}

Value format_braces(const Value& pattern, const Items& positional, const Dict& named) {
  size_t next = 0;
  Text out;
  for (Cursor cursor(pattern);;) {
    out.append(cursor.take_until("{}"));
    const char brace = cursor.take("{}");
    if (brace == 0) break;
    if (cursor.take({&brace, 1}) != 0) {
      out.append(cursor.last());
      continue;
    }
    if (brace == '}') fail("a format has an unmatched brace");
    const Value name = cursor.take_until(".[!:}");
    const Value key = name.truthy() ? number_or_name(name) : Value::count(next++);
    const Value& argument =
        key.is_integer() ? argument_at(positional, key.as_integer()) : argument_named(named, key);
    append_brace_field(out, cursor, read_accessors(cursor, argument));
  }
  return Value::string(std::move(out));
}

}  // namespace suri::jinja
