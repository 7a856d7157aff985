#pragma once

// The Python values that templates compute with.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"
#include "text/marked_text.h"

namespace suri::jinja {

class Arguments;
class Dict;
class Object;
class Text;
class Value;
struct List;

using Items = std::vector<Value, Metered<Value>>;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,
  kDict,
  kObject,
};

/// Python's sequence types differ in small ways that templates can see.
enum class ListType : uint8_t { kList, kTuple, kRange, kDictView, kGenerator };

/// The counted, metered part of a value.
class Shared {
 public:
  Shared() = default;
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  virtual ~Shared() = default;

  static void* operator new(size_t bytes);
  static void operator delete(void* memory, size_t bytes);

 protected:
  /// Call for each value held. It bounds nesting, and so the recursion that compares or destroys.
  void hold(const Value& child);

 private:
  friend class Value;
  uint32_t references_ = 0;
  int depth_ = 0;
};

/// Cheap to copy. Only objects ever change once they are shared.
class Value {
 public:
  /// Undefined.
  Value() = default;
  Value(const Value& other) : tag_(other.tag_), data_(other.data_), shared_(other.shared_) {
    if (shared_ != nullptr) ++shared_->references_;
  }
  Value(Value&& other) noexcept
      : tag_(other.tag_), data_(other.data_), shared_(std::exchange(other.shared_, nullptr)) {}
  Value& operator=(Value other) noexcept {
    tag_ = other.tag_;
    data_ = other.data_;
    std::swap(shared_, other.shared_);
    return *this;
  }
  ~Value() {
    if (shared_ != nullptr) release();
  }

  /// Undefined, remembering the name that was looked up for the error that its use may cause.
  static Value undefined(const Value& name);
  static Value none() { return {Kind::kNone, {}}; }
  static Value boolean(bool value) { return {Kind::kBool, {.integer = value ? 1 : 0}}; }
  static Value integer(int64_t value) { return {Kind::kInteger, {.integer = value}}; }
  static Value count(size_t value) { return integer(static_cast<int64_t>(value)); }
  static Value real(double value) { return {Kind::kFloat, {.real = value}}; }
  static Value string(std::string_view bytes, bool from_user = false);
  static Value string(Text&& text);
  static Value list(Items items, ListType type = ListType::kList);
  static Value pair(const Value& first, const Value& second);
  static Value empty_dict();
  template <class T, class... Args>
  static Value object(Args&&... arguments) {
    return {Kind::kObject, {}, new T(std::forward<Args>(arguments)...)};
  }

  Kind kind() const { return tag_.kind; }
  bool is_undefined() const { return kind() == Kind::kUndefined; }
  bool is_none() const { return kind() == Kind::kNone; }
  /// As in Python, booleans are integers.
  bool is_integer() const { return kind() == Kind::kInteger || kind() == Kind::kBool; }
  bool is_number() const { return is_integer() || kind() == Kind::kFloat; }
  bool is_string() const { return kind() == Kind::kString; }
  bool is_list() const { return kind() == Kind::kList; }
  bool is_list(ListType type) const;
  /// A list, tuple or range.
  bool is_indexable_list() const;
  bool is_dict() const { return kind() == Kind::kDict; }
  bool is_object() const { return kind() == Kind::kObject; }
  bool is_same(const Value& other) const;
  bool truthy() const;
  std::string_view type_name() const;

  // These throw when the value is of another type.
  int64_t as_integer() const;
  double as_real() const;
  /// Valid until the next `concatenate`, and so until more of the template is evaluated.
  std::string_view view() const;
  List& as_list() const;
  Dict& as_dict() const;
  Object& as_object() const;
  void require_defined() const;
  [[noreturn]] void fail_expected(std::string_view wanted) const;

  /// Bytes [begin, end) of a string, sharing its storage.
  Value substring(size_t begin, size_t end) const;
  /// Joins two strings. It extends this one's storage where it can, so that collecting a prompt in
  /// a variable takes linear time.
  Value concatenate(const Value& right) const;
  /// Whether any byte of a string is the user's.
  bool has_user_text() const;
  /// Strings from `safe` and `escape` are markup, which escapes whatever `+` joins to it.
  bool is_markup() const { return tag_.markup; }
  Value with_markup(bool markup) const;

 private:
  friend class Shared;
  friend class Text;

  struct Tag {
    Kind kind = Kind::kUndefined;
    bool markup = false;
  };
  struct Span {
    uint32_t begin;
    uint32_t end;
  };
  union Data {
    int64_t integer;
    double real;
    Span span;
  };

  Value(Kind kind, Data data) : tag_{kind}, data_(data) {}
  Value(Kind kind, Data data, Shared* shared) : tag_{kind}, data_(data), shared_(shared) {
    ++shared->references_;
  }
  void release();
  Text& storage() const;

  Tag tag_;
  Data data_{};
  Shared* shared_ = nullptr;
};

/// Builds a string, keeping track of the bytes that came from users.
class Text {
 public:
  Text() = default;
  Text(Text&& other) noexcept
      : marked_(std::move(other.marked_)), claimed_(std::exchange(other.claimed_, 0)) {}
  ~Text();

  void append(std::string_view bytes, bool from_user = false);
  /// `string` must not be stored in this text.
  void append(const Value& string);
  void append_repeated(const Value& string, int64_t times);

  size_t size() const { return marked_.text.size(); }
  MarkedText take() { return std::move(marked_); }

 private:
  friend class Value;

  void mark(size_t begin, size_t end);
  /// The first mark that ends after `offset`.
  std::vector<ByteRange>::const_iterator mark_after(size_t offset) const;

  MarkedText marked_;
  size_t claimed_ = 0;
};

struct List : Shared {
  List(Items list_items, ListType list_type);

  const Items items;
  const ListType type;
  /// A generator yields each item once.
  size_t consumed = 0;
};

/// Appends, within the limit on a list's length.
void push(Items& items, Value item);

struct Entry {
  Value key;
  Value value;
};

using Entries = std::vector<Entry, Metered<Entry>>;

/// Keeps insertion order.
class Dict : public Shared {
 public:
  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);
  const Entries& entries() const { return entries_; }

 private:
  /// `entries_.size()` when absent.
  size_t position(const Value& key) const;
  void index(size_t entry);

  Entries entries_;
  /// An open-addressed table of entry numbers plus one. Empty while a scan is faster.
  std::vector<uint32_t, Metered<uint32_t>> slots_;
};

/// Anything with behaviour of its own: macros, functions, namespaces, the loop variable.
class Object : public Shared {
 public:
  virtual std::string_view type_name() const { return "function"; }
  virtual Value attribute(const Value& /*self*/, const Value& name) {
    return Value::undefined(name);
  }
  virtual bool is_callable() const { return true; }
  virtual Value call(Arguments& arguments);
};

}  // namespace suri::jinja
