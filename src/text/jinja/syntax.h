#pragma once

// A parsed template. Nodes point at each other and `Template` owns them all, so destroying a deep
// tree takes no recursion.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace suri::jinja {

/// An index into `Template::strings`, the same for every use of one name or literal.
using Symbol = uint32_t;

// The names that statements bind without being told to.
constexpr Symbol kLoopSymbol = 0;
constexpr Symbol kCallerSymbol = 1;
constexpr Symbol kVarargsSymbol = 2;
constexpr Symbol kKwargsSymbol = 3;

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kIn,
  kNotIn,
};

struct Expression {
  /// The comments list the operands. A `?` marks one that may be null.
  enum class Type : uint8_t {
    kNone,
    kBool,         // `integer`
    kInteger,      // `integer`
    kFloat,        // `real`
    kString,       // `symbol`
    kName,         // `symbol`
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, ...
    kAttribute,    // object; `symbol`
    kItem,         // object, key
    kSlice,        // object, start?, stop?, step?
    kCall,         // callee, arguments...
    kFilter,       // subject (null for a block's text), arguments...; `symbol`
    kTest,         // subject, arguments...; `symbol`
    kKeyword,      // an argument `symbol=value`: value
    kSpread,       // an argument `*list`: list
    kSpreadNamed,  // an argument `**dict`: dict
    kNot,          // operand
    kNegate,       // operand
    kPositive,     // operand
    kAnd,          // left, right
    kOr,           // left, right
    kBinary,       // left, right; `op`
    kCompare,      // first, then a kComparand for each link of the chain
    kComparand,    // right; `op`
    kConditional,  // condition, then, otherwise?
  };

  Type type = Type::kNone;
  Operator op = Operator::kAdd;
  int line = 0;
  Symbol symbol = 0;
  int64_t integer = 0;
  double real = 0;
  std::vector<const Expression*> operands;
};

struct Statement;
using Block = std::vector<const Statement*>;

struct Parameter {
  Symbol name = 0;
  const Expression* fallback = nullptr;
};

struct Statement {
  enum class Type : uint8_t {
    kText,    // `symbol`
    kOutput,  // {{ value }}
    kIf,      // `body` holds a kBranch for the if, each elif and the else
    kBranch,  // condition?, body
    kFor,     // for target in value if condition?: body, else otherwise
    kBreak,
    kContinue,
    kSet,          // set target = value
    kSetBlock,     // set target | value?: body
    kFilterBlock,  // filter value: body
    kWith,         // body, in a new scope that the kSet statements of `otherwise` fill
    kMacro,        // macro symbol(parameters): body
    kCallBlock,    // call(parameters) value: body
  };

  Type type = Type::kText;
  bool recursive = false;
  // A macro accepts these only if its body names them.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
  int line = 0;
  Symbol symbol = 0;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  Block body;
  Block otherwise;
  std::vector<Parameter> parameters;
};

struct Template {
  Block body;
  std::vector<std::string> strings;
  std::vector<std::unique_ptr<Expression>> expressions;
  std::vector<std::unique_ptr<Statement>> statements;
};

}  // namespace suri::jinja
