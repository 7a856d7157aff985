// Jinja's tests: `value is name`.

#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {
namespace {

struct Predicate {
  std::string_view name;
  bool (*function)(const Value& self, Arguments& arguments);
};

const Predicate* find_predicate(std::string_view name);

template <Kind kKind>
bool has_kind(const Value& self, Arguments& /*arguments*/) {
  return self.kind() == kKind;
}

template <bool kTruth>
bool is_boolean(const Value& self, Arguments& /*arguments*/) {
  return self.kind() == Kind::kBool && self.truthy() == kTruth;
}

template <Operator kOperator>
bool compares(const Value& self, Arguments& arguments) {
  return apply(kOperator, self, arguments.required("other")).truthy();
}

bool has_remainder(const Value& number, const Value& divisor, int64_t remainder) {
  return equal(apply(Operator::kModulo, number, divisor), Value::integer(remainder));
}

bool passes_method(const Value& self, std::string_view method, Arguments& arguments) {
  return get_attribute(to_string(self), Value::string(method)).as_object().call(arguments).truthy();
}

// Undefined has a length, subscripts and a call operator, so Python takes it for most things.
constexpr auto kPredicates = std::to_array<Predicate>({
    {"defined", [](const Value& self, Arguments&) { return !self.is_undefined(); }},
    {"undefined", has_kind<Kind::kUndefined>},
    {"none", has_kind<Kind::kNone>},
    {"string", has_kind<Kind::kString>},
    {"mapping", has_kind<Kind::kDict>},
    {"boolean", has_kind<Kind::kBool>},
    {"integer", has_kind<Kind::kInteger>},
    {"float", has_kind<Kind::kFloat>},
    {"number", [](const Value& self, Arguments&) { return self.is_number(); }},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"iterable", [](const Value& self, Arguments&) { return is_iterable(self); }},
    {"sequence",
     [](const Value& self, Arguments&) {
       return self.is_list() ? self.is_indexable_list() : is_iterable(self);
     }},
    {"callable",
     [](const Value& self, Arguments&) {
       return self.is_undefined() || (self.is_object() && self.as_object().is_callable());
     }},
    {"equalto", compares<Operator::kEqual>},
    {"eq", compares<Operator::kEqual>},
    {"==", compares<Operator::kEqual>},
    {"ne", compares<Operator::kNotEqual>},
    {"!=", compares<Operator::kNotEqual>},
    {"lessthan", compares<Operator::kLess>},
    {"lt", compares<Operator::kLess>},
    {"<", compares<Operator::kLess>},
    {"le", compares<Operator::kLessEqual>},
    {"<=", compares<Operator::kLessEqual>},
    {"greaterthan", compares<Operator::kGreater>},
    {"gt", compares<Operator::kGreater>},
    {">", compares<Operator::kGreater>},
    {"ge", compares<Operator::kGreaterEqual>},
    {">=", compares<Operator::kGreaterEqual>},
    {"in", compares<Operator::kIn>},
    {"sameas", [](const Value& self,
                  Arguments& arguments) { return self.is_same(arguments.required("other")); }},
    {"even",
     [](const Value& self, Arguments&) { return has_remainder(self, Value::integer(2), 0); }},
    {"odd",
     [](const Value& self, Arguments&) { return has_remainder(self, Value::integer(2), 1); }},
    {"divisibleby",
     [](const Value& self,
        Arguments& arguments) { return has_remainder(self, arguments.required("num"), 0); }},
    {"lower", [](const Value& self,
                 Arguments& arguments) { return passes_method(self, "islower", arguments); }},
    {"upper", [](const Value& self,
                 Arguments& arguments) { return passes_method(self, "isupper", arguments); }},
    {"escaped", [](const Value& self, Arguments&) { return self.is_markup(); }},
    {"filter",
     [](const Value& self, Arguments&) { return self.is_string() && has_filter(self.view()); }},
    {"test", [](const Value& self,
                Arguments&) { return self.is_string() && find_predicate(self.view()) != nullptr; }},
});

const Predicate* find_predicate(std::string_view name) {
  spend(2);
  for (const Predicate& predicate : kPredicates) {
    if (predicate.name == name) return &predicate;
  }
  return nullptr;
}

}  // namespace

bool apply_test(std::string_view name, const Value& value, Arguments& arguments) {
  const Predicate* predicate = find_predicate(name);
  if (predicate == nullptr) fail("there is no test named '{}'", excerpt(name));
  const bool result = predicate->function(value, arguments);
  arguments.finish(predicate->name);
  return result;
}

}  // namespace suri::jinja
