#include "text/jinja/budget.h"
#include "text/jinja/parser.h"

namespace suri::jinja {
namespace {

struct Spelling {
  std::string_view text;
  Operator op;
  int precedence;
};

constexpr int kComparison = 0;
constexpr int kTightest = 4;

// Unlike in Python, `**` groups to the left and binds less tightly than a sign.
constexpr auto kOperators = std::to_array<Spelling>({
    {"==", Operator::kEqual, kComparison},
    {"!=", Operator::kNotEqual, kComparison},
    {"<", Operator::kLess, kComparison},
    {"<=", Operator::kLessEqual, kComparison},
    {">", Operator::kGreater, kComparison},
    {">=", Operator::kGreaterEqual, kComparison},
    {"in", Operator::kIn, kComparison},
    {"not", Operator::kNotIn, kComparison},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, kTightest},
});

}  // namespace

Expression* Parser::add_expression(Expression::Type type,
                                   std::initializer_list<const Expression*> operands) {
  Expression* expression = result_.expressions.emplace_back(std::make_unique<Expression>()).get();
  expression->type = type;
  expression->line = token_.line;
  expression->operands = operands;
  return expression;
}

const Expression* Parser::parse_tuple(bool with_conditional) {
  const Expression* first = with_conditional ? parse_expression() : parse_or();
  if (!at(",")) return first;
  Expression* tuple = add_expression(Expression::Type::kTuple, {first});
  while (accept(",") && !at(")") && token_.type != Token::Type::kBlockEnd &&
         token_.type != Token::Type::kOutputEnd) {
    tuple->operands.push_back(with_conditional ? parse_expression() : parse_or());
  }
  return tuple;
}

const Expression* Parser::parse_expression() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "nesting");
  const Expression* result = parse_or();
  while (accept("if")) {
    const Expression* condition = parse_or();
    const Expression* otherwise = accept("else") ? parse_expression() : nullptr;
    result = add_expression(Expression::Type::kConditional, {condition, result, otherwise});
  }
  return result;
}

const Expression* Parser::parse_or() {
  const Expression* result = parse_and();
  while (accept("or")) result = add_expression(Expression::Type::kOr, {result, parse_and()});
  return result;
}

const Expression* Parser::parse_and() {
  const Expression* result = parse_not();
  while (accept("and")) result = add_expression(Expression::Type::kAnd, {result, parse_not()});
  return result;
}

const Expression* Parser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "nesting");
  return add_expression(Expression::Type::kNot, {parse_not()});
}

std::optional<Operator> Parser::accept_operator(int precedence) {
  for (const Spelling& spelling : kOperators) {
    if (spelling.precedence != precedence || !accept(spelling.text)) continue;
    if (spelling.op == Operator::kNotIn) expect("in");
    return spelling.op;
  }
  return std::nullopt;
}

const Expression* Parser::parse_comparison() {
  const Expression* first = parse_binary(kComparison + 1);
  Expression* chain = nullptr;
  while (const std::optional<Operator> op = accept_operator(kComparison)) {
    if (chain == nullptr) chain = add_expression(Expression::Type::kCompare, {first});
    Expression* link =
        add_expression(Expression::Type::kComparand, {parse_binary(kComparison + 1)});
    link->op = *op;
    chain->operands.push_back(link);
  }
  return chain != nullptr ? chain : first;
}

const Expression* Parser::parse_binary(int precedence) {
  if (precedence > kTightest) return parse_filters_and_tests(parse_unary());
  const Expression* result = parse_binary(precedence + 1);
  while (const std::optional<Operator> op = accept_operator(precedence)) {
    Expression* binary =
        add_expression(Expression::Type::kBinary, {result, parse_binary(precedence + 1)});
    binary->op = *op;
    result = binary;
  }
  return result;
}

const Expression* Parser::parse_unary() {
  if (!at("-") && !at("+")) return parse_postfix(parse_primary());
  const DepthGuard guard(depth_, kMaxSyntaxDepth, "nesting");
  const Expression::Type type = at("-") ? Expression::Type::kNegate : Expression::Type::kPositive;
  advance();
  return add_expression(type, {parse_unary()});
}

const Expression* Parser::parse_primary() {
  if (token_.type == Token::Type::kName) return parse_name();
  if (token_.type == Token::Type::kString) {
    Expression* literal = add_expression(Expression::Type::kString);
    std::string text;
    for (; token_.type == Token::Type::kString; advance()) text += token_.text;
    literal->symbol = intern(text);
    return literal;
  }
  if (token_.type == Token::Type::kInteger || token_.type == Token::Type::kFloat) {
    Expression* literal =
        add_expression(token_.type == Token::Type::kInteger ? Expression::Type::kInteger
                                                            : Expression::Type::kFloat);
    literal->integer = token_.integer;
    literal->real = token_.real;
    advance();
    return literal;
  }
  if (accept("[")) return parse_collection(Expression::Type::kList, "]");
  if (accept("{")) return parse_collection(Expression::Type::kDict, "}");
  if (!accept("(")) fail_expected("an expression");
  const Expression* inner = at(")") ? add_expression(Expression::Type::kTuple) : parse_tuple();
  expect(")");
  return inner;
}

const Expression* Parser::parse_name() {
  Expression* name = add_expression(Expression::Type::kName);
  if (accept("true") || accept("True")) {
    name->type = Expression::Type::kBool;
    name->integer = 1;
  } else if (accept("false") || accept("False")) {
    name->type = Expression::Type::kBool;
  } else if (accept("none") || accept("None")) {
    name->type = Expression::Type::kNone;
  } else {
    name->symbol = expect_name();
    if (name->symbol < implicit_uses_.size()) ++implicit_uses_.at(name->symbol);
  }
  return name;
}

const Expression* Parser::parse_collection(Expression::Type type, std::string_view closer) {
  Expression* collection = add_expression(type);
  while (!accept(closer)) {
    collection->operands.push_back(parse_expression());
    if (type == Expression::Type::kDict) {
      expect(":");
      collection->operands.push_back(parse_expression());
    }
    if (!at(closer)) expect(",");
  }
  return collection;
}

const Expression* Parser::parse_postfix(const Expression* subject) {
  while (true) {
    if (accept("(")) {
      subject = parse_arguments(add_expression(Expression::Type::kCall, {subject}));
    } else if (accept("[")) {
      subject = parse_subscript(subject);
      expect("]");
    } else if (!accept(".")) {
      return subject;
    } else if (token_.type == Token::Type::kInteger) {
      subject = add_expression(Expression::Type::kItem, {subject, parse_primary()});
    } else {
      Expression* attribute = add_expression(Expression::Type::kAttribute, {subject});
      attribute->symbol = expect_name();
      subject = attribute;
    }
  }
}

const Expression* Parser::parse_subscript(const Expression* subject) {
  const Expression* start = at(":") ? nullptr : parse_tuple();
  if (!accept(":")) return add_expression(Expression::Type::kItem, {subject, start});
  const Expression* stop = at(":") || at("]") ? nullptr : parse_expression();
  const Expression* step = accept(":") && !at("]") ? parse_expression() : nullptr;
  return add_expression(Expression::Type::kSlice, {subject, start, stop, step});
}

const Expression* Parser::parse_filters_and_tests(const Expression* subject) {
  while (true) {
    if (accept("|")) {
      subject = parse_filter(subject);
    } else if (accept("is")) {
      subject = accept("not") ? add_expression(Expression::Type::kNot, {parse_test(subject)})
                              : parse_test(subject);
    } else if (accept("(")) {
      subject = parse_arguments(add_expression(Expression::Type::kCall, {subject}));
    } else {
      return subject;
    }
  }
}

const Expression* Parser::parse_filter(const Expression* subject) {
  Expression* filter = add_expression(Expression::Type::kFilter, {subject});
  filter->symbol = expect_name();
  return accept("(") ? parse_arguments(filter) : filter;
}

const Expression* Parser::parse_test(const Expression* subject) {
  Expression* test = add_expression(Expression::Type::kTest, {subject});
  test->symbol = expect_name();
  if (accept("(")) return parse_arguments(test);
  // One argument needs no parentheses: `x is divisibleby 3`.
  const bool starts_value = token_.type == Token::Type::kName ||
                            token_.type == Token::Type::kString ||
                            token_.type == Token::Type::kInteger ||
                            token_.type == Token::Type::kFloat || at("[") || at("{");
  if (starts_value && !at("else") && !at("or") && !at("and")) {
    test->operands.push_back(parse_postfix(parse_primary()));
  }
  return test;
}

Expression* Parser::parse_arguments(Expression* call) {
  while (!accept(")")) {
    Expression* wrapper = nullptr;
    if (accept("*")) {
      wrapper = add_expression(Expression::Type::kSpread);
    } else if (accept("**")) {
      wrapper = add_expression(Expression::Type::kSpreadNamed);
    } else if (token_.type == Token::Type::kName && peek().type == Token::Type::kOperator &&
               peek().text == "=") {
      wrapper = add_expression(Expression::Type::kKeyword);
      wrapper->symbol = expect_name();
      advance();
    }
    const Expression* value = parse_expression();
    if (wrapper != nullptr) wrapper->operands.push_back(value);
    call->operands.push_back(wrapper != nullptr ? wrapper : value);
    if (!at(")")) expect(",");
  }
  return call;
}

}  // namespace suri::jinja
