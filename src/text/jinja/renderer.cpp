#include "text/jinja/renderer.h"

#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace suri::jinja {
namespace {

enum class Flow : uint8_t { kNext, kBreak, kContinue };

Flow run_block(Evaluator& evaluator, const Block& block, Scope& scope, Text& out);
Flow run_for(Evaluator& evaluator, const Statement& loop, const Value& iterable, int level,
             const Scope& scope, Text& out);

class Macro : public Object {
 public:
  Macro(Evaluator& evaluator, const Statement& definition, Scope& scope)
      : evaluator_(evaluator), definition_(definition), scope_link_(scope.link()) {}

  std::string_view type_name() const override { return "macro"; }

  Value attribute(const Value& /*self*/, const Value& name) override {
    return name.view() == "name" ? evaluator_.string(definition_.symbol) : Value::undefined(name);
  }

  Value call(Arguments& arguments) override {
    const Scope* outer = Scope::linked(scope_link_);
    if (outer == nullptr) fail("a macro was called after the block that defines it had ended");
    Scope scope(outer);
    bind_parameters(arguments, scope);
    Text out;
    run_block(evaluator_, definition_.body, scope, out);
    return Value::string(std::move(out));
  }

 private:
  void bind_parameters(Arguments& arguments, Scope& scope) {
    for (const Parameter& parameter : definition_.parameters) {
      spend();
      const Value& name = evaluator_.string(parameter.name);
      std::optional<Value> value = arguments.take(name.view());
      if (!value && parameter.fallback != nullptr) {
        value = evaluator_.evaluate(*parameter.fallback, scope);
      }
      scope.set(parameter.name, value.value_or(Value::undefined(name)));
    }
    if (definition_.takes_caller) {
      const Value missing = Value::undefined(evaluator_.string(kCallerSymbol));
      scope.set(kCallerSymbol, arguments.take_named("caller").value_or(missing));
    }
    if (definition_.takes_varargs) {
      scope.set(kVarargsSymbol, Value::list(arguments.rest(), ListType::kTuple));
    }
    if (definition_.takes_kwargs) scope.set(kKwargsSymbol, arguments.rest_named());
    arguments.finish(evaluator_.string(definition_.symbol).view());
  }

  Evaluator& evaluator_;
  const Statement& definition_;
  Value scope_link_;
};

/// The `loop` variable. As in jinja2, a loop's `if` sees an item only when the item is needed, so
/// it can depend on what earlier iterations did.
class Loop : public Object {
 public:
  Loop(Evaluator& evaluator, const Statement& statement, const Value& iterable, int level,
       const Scope& scope)
      : evaluator_(evaluator),
        statement_(statement),
        source_(iterate(iterable)),
        level_(level),
        scope_(&scope) {
    hold(source_);
  }

  /// Moves to item `index` and returns it, or null after the last.
  const Value* move_to(size_t index) {
    const Value* found = item(index);
    if (found != nullptr) index_ = index;
    return found;
  }

  /// The variable can outlive its loop in a namespace.
  void end() {
    scope_ = nullptr;
    last_changed_ = {};
  }

  std::string_view type_name() const override { return "loop"; }

  Value attribute(const Value& self, const Value& name) override {
    static constexpr auto kMethods =
        std::to_array<Builtin>({{"cycle", cycle}, {"changed", changed}});
    const std::string_view key = name.view();
    if (key == "index0") return Value::count(index_);
    if (key == "index") return Value::count(index_ + 1);
    if (key == "first") return Value::boolean(index_ == 0);
    if (key == "last") return Value::boolean(item(index_ + 1) == nullptr);
    if (key == "length") return Value::count(size());
    if (key == "revindex") return Value::count(size() - index_);
    if (key == "revindex0") return Value::count(size() - index_ - 1);
    if (key == "depth0") return Value::integer(level_);
    if (key == "depth") return Value::integer(level_ + 1);
    if (key == "previtem" && index_ > 0) return *item(index_ - 1);
    if (key == "nextitem") {
      const Value* next = item(index_ + 1);
      return next != nullptr ? *next : Value::undefined(name);
    }
    const Builtin* method = find_builtin(kMethods, key);
    return method != nullptr ? bind(*method, self) : Value::undefined(name);
  }

  Value call(Arguments& arguments) override {
    if (!statement_.recursive || scope_ == nullptr) fail("only a recursive loop can be called");
    const Value iterable = arguments.required("iterable");
    arguments.finish("loop");
    Text out;
    run_for(evaluator_, statement_, iterable, level_ + 1, *scope_, out);
    return Value::string(std::move(out));
  }

 private:
  static Value cycle(const Value& self, Arguments& arguments) {
    const Items choices = arguments.rest();
    if (choices.empty()) fail("loop.cycle needs at least one item");
    return choices[static_cast<Loop&>(self.as_object()).index_ % choices.size()];
  }

  static Value changed(const Value& self, Arguments& arguments) {
    auto& loop = static_cast<Loop&>(self.as_object());
    if (loop.scope_ == nullptr) fail("loop.changed was called after the loop had ended");
    const Value values = Value::list(arguments.rest());
    return Value::boolean(!equal(std::exchange(loop.last_changed_, values), values));
  }

  const Value* item(size_t index) {
    const Items& items = source_.as_list().items;
    if (statement_.condition == nullptr) return index < items.size() ? &items[index] : nullptr;
    while (index >= accepted_.size() && tested_ < items.size() && scope_ != nullptr) {
      const uint32_t candidate = tested_++;
      Scope scope(scope_);
      evaluator_.assign(*statement_.target, items[candidate], scope);
      if (evaluator_.evaluate(*statement_.condition, scope).truthy()) {
        accepted_.push_back(candidate);
      }
    }
    return index < accepted_.size() ? &items[accepted_[index]] : nullptr;
  }

  size_t size() {
    const size_t most = source_.as_list().items.size();
    item(most);
    return statement_.condition == nullptr ? most : accepted_.size();
  }

  Evaluator& evaluator_;
  const Statement& statement_;
  Value source_;
  int level_;
  const Scope* scope_;
  size_t index_ = 0;
  uint32_t tested_ = 0;
  Positions accepted_;
  Value last_changed_;
};

/// Ends a loop however it is left, since `loop.changed(loop)` makes a cycle.
class RunningLoop {
 public:
  explicit RunningLoop(const Value& variable) : loop_(static_cast<Loop&>(variable.as_object())) {}
  ~RunningLoop() { loop_.end(); }
  RunningLoop(const RunningLoop&) = delete;
  RunningLoop& operator=(const RunningLoop&) = delete;

  Loop* operator->() const { return &loop_; }

 private:
  Loop& loop_;
};

Flow run_for(Evaluator& evaluator, const Statement& loop, const Value& iterable, int level,
             const Scope& scope, Text& out) {
  const Value variable = Value::object<Loop>(evaluator, loop, iterable, level, scope);
  const RunningLoop running(variable);
  Scope inner(&scope);
  // jinja2 runs the `else` unless some iteration reached the end of the body.
  bool completed = false;
  for (size_t index = 0; const Value* item = running->move_to(index); ++index) {
    spend();
    inner.set(kLoopSymbol, variable);
    evaluator.assign(*loop.target, *item, inner);
    const Flow flow = run_block(evaluator, loop.body, inner, out);
    inner.clear();
    if (flow == Flow::kBreak) break;
    completed = completed || flow == Flow::kNext;
  }
  return completed ? Flow::kNext : run_block(evaluator, loop.otherwise, inner, out);
}

Flow run_if(Evaluator& evaluator, const Statement& statement, Scope& scope, Text& out) {
  for (const Statement* branch : statement.body) {
    if (branch->condition == nullptr || evaluator.evaluate(*branch->condition, scope).truthy()) {
      return run_block(evaluator, branch->body, scope, out);
    }
  }
  return Flow::kNext;
}

/// A `set` or `filter` block.
Flow run_capture(Evaluator& evaluator, const Statement& statement, Scope& scope, Text& out) {
  Scope inner(&scope);
  Text text;
  const Flow flow = run_block(evaluator, statement.body, inner, text);
  if (flow != Flow::kNext) return flow;
  const Value value = evaluator.filter_text(statement.value, Value::string(std::move(text)), inner);
  if (statement.type == Statement::Type::kSetBlock) {
    evaluator.assign(*statement.target, value, scope);
  } else {
    append_string(out, value);
  }
  return Flow::kNext;
}

Flow run_with(Evaluator& evaluator, const Statement& statement, const Scope& scope, Text& out) {
  Scope inner(&scope);
  for (const Statement* set : statement.otherwise) {
    evaluator.assign(*set->target, evaluator.evaluate(*set->value, scope), inner);
  }
  return run_block(evaluator, statement.body, inner, out);
}

void run_call_block(Evaluator& evaluator, const Statement& statement, Scope& scope, Text& out) {
  const Value callee = evaluator.evaluate(*statement.value->operands[0], scope);
  Arguments arguments = evaluator.evaluate_arguments(*statement.value, scope);
  arguments.add(evaluator.string(kCallerSymbol), Value::object<Macro>(evaluator, statement, scope));
  append_string(out, callee.as_object().call(arguments));
}

Flow run_statement(Evaluator& evaluator, const Statement& statement, Scope& scope, Text& out) {
  const DepthGuard guard = evaluator.enter(statement.line);
  switch (statement.type) {
    case Statement::Type::kText:
      out.append(evaluator.string(statement.symbol));
      break;
    case Statement::Type::kOutput:
      append_string(out, evaluator.evaluate(*statement.value, scope));
      break;
    case Statement::Type::kIf:
    case Statement::Type::kBranch:
      return run_if(evaluator, statement, scope, out);
    case Statement::Type::kFor:
      return run_for(evaluator, statement, evaluator.evaluate(*statement.value, scope), 0, scope,
                     out);
    case Statement::Type::kBreak:
      return Flow::kBreak;
    case Statement::Type::kContinue:
      return Flow::kContinue;
    case Statement::Type::kSet:
      evaluator.assign(*statement.target, evaluator.evaluate(*statement.value, scope), scope);
      break;
    case Statement::Type::kSetBlock:
    case Statement::Type::kFilterBlock:
      return run_capture(evaluator, statement, scope, out);
    case Statement::Type::kWith:
      return run_with(evaluator, statement, scope, out);
    case Statement::Type::kMacro:
      scope.set(statement.symbol, Value::object<Macro>(evaluator, statement, scope));
      break;
    case Statement::Type::kCallBlock:
      run_call_block(evaluator, statement, scope, out);
      break;
  }
  return Flow::kNext;
}

Flow run_block(Evaluator& evaluator, const Block& block, Scope& scope, Text& out) {
  for (const Statement* statement : block) {
    const Flow flow = run_statement(evaluator, *statement, scope, out);
    if (flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

}  // namespace

MarkedText render(const Template& parsed, const Dict& variables) {
  Evaluator evaluator(parsed, variables);
  Scope scope(nullptr);
  Text out;
  try {
    run_block(evaluator, parsed.body, scope, out);
  } catch (const Error& error) {
    fail("chat template, line {}: {}", evaluator.line(), error.what());
  }
  return out.take();
}

}  // namespace suri::jinja
