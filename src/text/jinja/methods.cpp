// The methods of strings, dicts and lists.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {
namespace {

class BoundMethod : public Object {
 public:
  BoundMethod(const Builtin& builtin, Value self) : builtin_(builtin), self_(std::move(self)) {
    hold(self_);
  }

  Value call(Arguments& arguments) override {
    Value result = builtin_.function(self_, arguments);
    arguments.finish(builtin_.name);
    return result;
  }

 private:
  const Builtin& builtin_;
  Value self_;
};

template <Side kSide>
Value strip_method(const Value& self, Arguments& arguments) {
  return strip(self, arguments.or_none("chars"), kSide);
}

template <Side kFrom>
Value split_method(const Value& self, Arguments& arguments) {
  const Value separator = arguments.or_none("sep");
  return Value::list(split(self, separator, arguments.integer("maxsplit", -1), kFrom));
}

template <Side kFrom>
Value partition(const Value& self, Arguments& arguments) {
  const std::string_view text = self.view();
  const Value separator = arguments.required("sep");
  if (separator.view().empty()) fail("the separator is empty");
  size_t begin =
      kFrom == Side::kLeft ? find_first(text, separator.view()) : find_last(text, separator.view());
  size_t end = begin + separator.view().size();
  if (begin == kNotFound) begin = end = kFrom == Side::kLeft ? text.size() : 0;
  return Value::list(
      {self.substring(0, begin), self.substring(begin, end), self.substring(end, text.size())},
      ListType::kTuple);
}

template <Casing kCasing>
Value case_method(const Value& self, Arguments& /*arguments*/) {
  return change_case(self, kCasing);
}

template <Side kSide>
Value pad_method(const Value& self, Arguments& arguments) {
  const int64_t width = arguments.required("width").as_integer();
  return pad(self, width, arguments.or_string("fillchar", " "), kSide);
}

Value zfill(const Value& self, Arguments& arguments) {
  const int64_t width = std::max<int64_t>(arguments.required("width").as_integer(), 0);
  const int sign = self.view().starts_with('-') || self.view().starts_with('+') ? 1 : 0;
  const Value digits = self.substring(sign, self.view().size());
  return self.substring(0, sign).concatenate(
      pad(digits, width - sign, Value::string("0"), Side::kLeft));
}

/// The part of a string that the optional `start` and `end` arguments select.
struct Window {
  Window(const Value& self, Arguments& arguments) : text(self) {
    const Value start = arguments.or_none("start");
    const Value end = arguments.or_none("end");
    if (start.is_none() && end.is_none()) return;
    text = slice(self, start, end, Value::none());
    if (!start.is_none()) skipped = length(slice(self, Value::none(), start, Value::none()));
  }

  Value text;
  size_t skipped = 0;
};

template <Side kSide>
Value has_affix(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.required("affix");
  const Window window(self, arguments);
  const std::string_view text = window.text.view();
  for (const Value& affix : wanted.is_list(ListType::kTuple) ? items_of(wanted) : Items{wanted}) {
    spend_bytes(affix.view().size());
    if (kSide == Side::kLeft ? text.starts_with(affix.view()) : text.ends_with(affix.view())) {
      return Value::boolean(true);
    }
  }
  return Value::boolean(false);
}

template <Side kSide>
Value remove_affix(const Value& self, Arguments& arguments) {
  const Value affix = arguments.required("affix");
  const std::string_view text = self.view();
  const size_t size = affix.view().size();
  spend_bytes(size);
  if (kSide == Side::kLeft) {
    return text.starts_with(affix.view()) ? self.substring(size, text.size()) : self;
  }
  return text.ends_with(affix.view()) ? self.substring(0, text.size() - size) : self;
}

template <Side kFrom>
Value find_substring(const Value& self, Arguments& arguments) {
  const Value part = arguments.required("sub");
  const Window window(self, arguments);
  const std::string_view text = window.text.view();
  const size_t found =
      kFrom == Side::kLeft ? find_first(text, part.view()) : find_last(text, part.view());
  if (found == kNotFound) return Value::integer(-1);
  return Value::count(window.skipped + string_length(window.text.substring(0, found)));
}

template <Side kFrom>
Value index_method(const Value& self, Arguments& arguments) {
  Value found = find_substring<kFrom>(self, arguments);
  if (found.as_integer() < 0) fail("index did not find the substring");
  return found;
}

Value count_substrings(const Value& self, Arguments& arguments) {
  const Value part = arguments.required("sub");
  const Window window(self, arguments);
  if (part.view().empty()) return Value::count(length(window.text) + 1);
  return Value::count(split(window.text, part, -1, Side::kLeft).size() - 1);
}

Value replace_method(const Value& self, Arguments& arguments) {
  const Value old = arguments.required("old");
  const Value replacement = arguments.required("new");
  return replace(self, old, replacement, arguments.integer("count", -1));
}

size_t count_matching(const Value& string, bool (*matches)(int32_t)) {
  const std::string_view text = string.view();
  spend(text.size() / 2);
  size_t count = 0;
  for (size_t offset = 0; offset < text.size();) {
    const CodePoint code = decode(text, offset);
    count += matches(code.value) ? 1 : 0;
    offset = code.end;
  }
  return count;
}

template <bool (*kMatches)(int32_t)>
Value consists_of(const Value& self, Arguments& /*arguments*/) {
  return Value::boolean(self.truthy() && count_matching(self, kMatches) == length(self));
}

template <bool (*kWanted)(int32_t), bool (*kOther)(int32_t)>
Value has_only_case(const Value& self, Arguments& /*arguments*/) {
  return Value::boolean(count_matching(self, kWanted) > 0 && count_matching(self, kOther) == 0);
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"strip", strip_method<Side::kBoth>},
    {"lstrip", strip_method<Side::kLeft>},
    {"rstrip", strip_method<Side::kRight>},
    {"split", split_method<Side::kLeft>},
    {"rsplit", split_method<Side::kRight>},
    {"splitlines",
     [](const Value& self, Arguments& arguments) {
       return Value::list(split_lines(self, arguments.flag("keepends")));
     }},
    {"partition", partition<Side::kLeft>},
    {"rpartition", partition<Side::kRight>},
    {"startswith", has_affix<Side::kLeft>},
    {"endswith", has_affix<Side::kRight>},
    {"removeprefix", remove_affix<Side::kLeft>},
    {"removesuffix", remove_affix<Side::kRight>},
    {"find", find_substring<Side::kLeft>},
    {"rfind", find_substring<Side::kRight>},
    {"index", index_method<Side::kLeft>},
    {"rindex", index_method<Side::kRight>},
    {"count", count_substrings},
    {"replace", replace_method},
    {"join",
     [](const Value& self, Arguments& arguments) {
       return join(self, items_of(arguments.required("iterable")));
     }},
    {"format",
     [](const Value& self, Arguments& arguments) {
       return format_braces(self, arguments.rest(), arguments.rest_named().as_dict());
     }},
    {"format_map",
     [](const Value& self, Arguments& arguments) {
       return format_braces(self, {}, arguments.required("mapping").as_dict());
     }},
    {"lower", case_method<Casing::kLower>},
    {"upper", case_method<Casing::kUpper>},
    {"swapcase", case_method<Casing::kSwap>},
    {"capitalize", case_method<Casing::kCapitalize>},
    {"title", case_method<Casing::kTitle>},
    {"ljust", pad_method<Side::kRight>},
    {"rjust", pad_method<Side::kLeft>},
    {"center", pad_method<Side::kBoth>},
    {"zfill", zfill},
    {"isspace", consists_of<is_space>},
    {"isalpha", consists_of<is_letter>},
    {"isalnum", consists_of<is_alphanumeric>},
    {"isdigit", consists_of<is_digit>},
    {"isdecimal", consists_of<is_digit>},
    {"isnumeric", consists_of<is_numeric>},
    {"islower", has_only_case<is_lower, is_upper>},
    {"isupper", has_only_case<is_upper, is_lower>},
    {"isascii",
     [](const Value& self, Arguments&) {
       return Value::boolean(count_matching(self, [](int32_t code) { return code > 0x7F; }) == 0);
     }},
});

/// Values never change, so a copy can be the value itself.
Value copy(const Value& self, Arguments& /*arguments*/) { return self; }

Value dict_get(const Value& self, Arguments& arguments) {
  const Value* found = self.as_dict().find(arguments.required("key"));
  const Value fallback = arguments.or_none("default");
  return found != nullptr ? *found : fallback;
}

Value dict_values(const Value& self, Arguments& /*arguments*/) {
  Items values;
  for (const Entry& entry : self.as_dict().entries()) push(values, entry.value);
  return Value::list(std::move(values), ListType::kDictView);
}

// The sandbox hides the methods that would change a value. They have no function here.
constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", dict_get},
    {"items", [](const Value& self,
                 Arguments&) { return Value::list(pairs_of(self), ListType::kDictView); }},
    {"keys", [](const Value& self,
                Arguments&) { return Value::list(items_of(self), ListType::kDictView); }},
    {"values", dict_values},
    {"copy", copy},
    {"clear", nullptr},
    {"pop", nullptr},
    {"popitem", nullptr},
    {"setdefault", nullptr},
    {"update", nullptr},
});

Value list_index(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.required("value");
  const Items& items = self.as_list().items;
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], wanted)) return Value::count(i);
  }
  fail("index did not find the item");
}

Value list_count(const Value& self, Arguments& arguments) {
  const Value wanted = arguments.required("value");
  size_t count = 0;
  for (const Value& item : self.as_list().items) count += equal(item, wanted) ? 1 : 0;
  return Value::count(count);
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", list_index},
    {"count", list_count},
    {"copy", copy},
});

}  // namespace

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  spend(table.size() / 8);
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

Value bind(const Builtin& builtin, const Value& self) {
  return Value::object<BoundMethod>(builtin, self);
}

std::optional<Value> find_method(const Value& self, const Value& name) {
  std::span<const Builtin> table;
  if (self.is_string()) table = kStringMethods;
  if (self.is_dict()) table = kDictMethods;
  if (self.is_indexable_list()) table = kListMethods;
  const Builtin* method = find_builtin(table, name.view());
  if (method == nullptr) return std::nullopt;
  return method->function != nullptr ? bind(*method, self) : Value::undefined(name);
}

Items pairs_of(const Value& dict) {
  Items pairs;
  for (const Entry& entry : dict.as_dict().entries()) {
    push(pairs, Value::pair(entry.key, entry.value));
  }
  return pairs;
}

}  // namespace suri::jinja
