#include "text/jinja/evaluator.h"

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace suri::jinja {
namespace {

struct ScopeLink : Object {
  explicit ScopeLink(const Scope* target) : scope(target) {}
  const Scope* scope;
};

}  // namespace

Scope::~Scope() {
  if (link_.is_object()) static_cast<ScopeLink&>(link_.as_object()).scope = nullptr;
}

const Value* Scope::find(Symbol name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    spend(scope->variables_.size() / 16);
    for (const Variable& variable : scope->variables_) {
      if (variable.name == name) return &variable.value;
    }
  }
  return nullptr;
}

void Scope::set(Symbol name, Value value) {
  spend(variables_.size() / 16);
  for (Variable& variable : variables_) {
    if (variable.name != name) continue;
    variable.value = std::move(value);
    return;
  }
  variables_.push_back({name, std::move(value)});
}

const Value& Scope::link() {
  if (!link_.is_object()) link_ = Value::object<ScopeLink>(this);
  return link_;
}

const Scope* Scope::linked(const Value& link) {
  return static_cast<ScopeLink&>(link.as_object()).scope;
}

Evaluator::Evaluator(const Template& parsed, const Dict& variables)
    : template_(parsed), variables_(variables), strings_(parsed.strings.size()) {}

const Value& Evaluator::string(Symbol symbol) {
  Value& value = strings_[symbol];
  if (value.is_undefined()) value = Value::string(template_.strings[symbol]);
  return value;
}

Value Evaluator::look_up(Symbol name, const Scope& scope) {
  if (const Value* local = scope.find(name)) return *local;
  if (const Value* given = variables_.find(string(name))) return *given;
  return globals_.find(template_.strings[name]).value_or(Value::undefined(string(name)));
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const DepthGuard guard = enter(expression.line);
  const auto operand = [&](size_t index) { return evaluate(*expression.operands[index], scope); };
  switch (expression.type) {
    case Expression::Type::kNone:
      return Value::none();
    case Expression::Type::kBool:
      return Value::boolean(expression.integer != 0);
    case Expression::Type::kInteger:
      return Value::integer(expression.integer);
    case Expression::Type::kFloat:
      return Value::real(expression.real);
    case Expression::Type::kString:
      return string(expression.symbol);
    case Expression::Type::kName:
      return look_up(expression.symbol, scope);
    case Expression::Type::kList:
    case Expression::Type::kTuple:
    case Expression::Type::kDict:
      return evaluate_collection(expression, scope);
    case Expression::Type::kSlice:
      return evaluate_slice(expression, scope);
    case Expression::Type::kCompare:
      return evaluate_comparison(expression, scope);
    default:
      break;
  }
  Value first = operand(0);
  switch (expression.type) {
    case Expression::Type::kAttribute:
      return get_attribute(first, string(expression.symbol));
    case Expression::Type::kItem:
      return get_item(first, operand(1));
    case Expression::Type::kCall:
    case Expression::Type::kFilter:
    case Expression::Type::kTest:
      return invoke(expression, first, scope);
    case Expression::Type::kNot:
      return Value::boolean(!first.truthy());
    case Expression::Type::kNegate:
      return negate(first);
    case Expression::Type::kPositive:
      return negate(negate(first));
    case Expression::Type::kAnd:
      return first.truthy() ? operand(1) : first;
    case Expression::Type::kOr:
      return first.truthy() ? first : operand(1);
    case Expression::Type::kBinary:
      return apply(expression.op, first, operand(1));
    case Expression::Type::kConditional:
      if (first.truthy()) return operand(1);
      return expression.operands[2] != nullptr ? operand(2) : Value();
    default:
      // An argument or a comparand: its parent gives the operand its meaning.
      return first;
  }
}

Value Evaluator::evaluate_collection(const Expression& expression, const Scope& scope) {
  Items items;
  for (const Expression* operand : expression.operands) push(items, evaluate(*operand, scope));
  if (expression.type == Expression::Type::kList) return Value::list(std::move(items));
  if (expression.type == Expression::Type::kTuple)
    return Value::list(std::move(items), ListType::kTuple);
  Value dict = Value::empty_dict();
  for (size_t i = 0; i < items.size(); i += 2) dict.as_dict().set(items[i], items[i + 1]);
  return dict;
}

Value Evaluator::evaluate_slice(const Expression& expression, const Scope& scope) {
  Items parts;
  for (const Expression* operand : expression.operands) {
    push(parts, operand != nullptr ? evaluate(*operand, scope) : Value::none());
  }
  return slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::evaluate_comparison(const Expression& expression, const Scope& scope) {
  Value left = evaluate(*expression.operands[0], scope);
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    const Expression& link = *expression.operands[i];
    Value right = evaluate(link, scope);
    if (!apply(link.op, left, right).truthy()) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Arguments Evaluator::evaluate_arguments(const Expression& call, const Scope& scope) {
  Arguments arguments;
  for (size_t i = 1; i < call.operands.size(); ++i) {
    const Expression& argument = *call.operands[i];
    const Value value = evaluate(argument, scope);
    if (argument.type == Expression::Type::kKeyword) {
      arguments.add(string(argument.symbol), value);
    } else if (argument.type == Expression::Type::kSpread) {
      for (const Value& item : items_of(value)) arguments.add(item);
    } else if (argument.type == Expression::Type::kSpreadNamed) {
      spend(value.as_dict().entries().size());
      for (const Entry& entry : value.as_dict().entries()) arguments.add(entry.key, entry.value);
    } else {
      arguments.add(value);
    }
  }
  return arguments;
}

Value Evaluator::invoke(const Expression& expression, const Value& subject, const Scope& scope) {
  Arguments arguments = evaluate_arguments(expression, scope);
  line_ = expression.line;
  if (expression.type == Expression::Type::kCall) return subject.as_object().call(arguments);
  const std::string& name = template_.strings[expression.symbol];
  if (expression.type == Expression::Type::kFilter) return apply_filter(name, subject, arguments);
  return Value::boolean(apply_test(name, subject, arguments));
}

Value Evaluator::filter_text(const Expression* chain, const Value& text, const Scope& scope) {
  if (chain == nullptr) return text;
  const DepthGuard guard = enter(chain->line);
  return invoke(*chain, filter_text(chain->operands[0], text, scope), scope);
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.type == Expression::Type::kName) return scope.set(target.symbol, value);
  if (target.type == Expression::Type::kAttribute) {
    const Value owner = evaluate(*target.operands[0], scope);
    auto* space = owner.is_object() ? dynamic_cast<Namespace*>(&owner.as_object()) : nullptr;
    if (space == nullptr) owner.fail_expected("a namespace to set an attribute on");
    return space->set(string(target.symbol), value);
  }
  const Value list = iterate(value);
  const Items& items = list.as_list().items;
  if (items.size() != target.operands.size()) {
    fail("cannot unpack {} values into {} names", items.size(), target.operands.size());
  }
  spend(items.size());
  for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i], scope);
}

}  // namespace suri::jinja
