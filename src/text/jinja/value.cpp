#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {
namespace {

constexpr size_t kMaxScannedEntries = 8;

struct StringStorage : Shared {
  explicit StringStorage(Text&& source) : text(std::move(source)) {}
  Text text;
};

[[noreturn]] void fail_string_size() {
  fail("a string or the output passed the limit of {}", format_bytes(kMaxStringBytes));
}

/// Equal values hash alike: 1, 1.0 and true are one key.
size_t hash_key(const Value& key) {
  spend();
  if (key.is_string()) {
    spend_bytes(key.view().size());
    return std::hash<std::string_view>()(key.view());
  }
  if (key.is_number()) {
    const auto bytes = std::bit_cast<std::array<char, sizeof(double)>>(key.as_real() + 0.0);
    return std::hash<std::string_view>()({bytes.data(), bytes.size()});
  }
  size_t hash = 0;
  if (key.is_list()) {
    for (const Value& item : key.as_list().items) hash = hash * 31 + hash_key(item);
  }
  return hash;
}

}  // namespace

void* Shared::operator new(size_t bytes) {
  claim_memory(bytes);
  return ::operator new(bytes);
}

void Shared::operator delete(void* memory, size_t bytes) {
  release_memory(bytes);
  ::operator delete(memory);
}

void Shared::hold(const Value& child) {
  if (child.shared_ == nullptr) return;
  if (child.shared_->depth_ >= kMaxValueDepth) fail_depth("a value's nesting", kMaxValueDepth);
  depth_ = std::max(depth_, child.shared_->depth_ + 1);
}

void Value::release() {
  if (--shared_->references_ == 0) delete shared_;
}

Value Value::undefined(const Value& name) {
  if (!name.is_string()) return {};
  return {Kind::kUndefined, name.data_, name.shared_};
}

Value Value::string(std::string_view bytes, bool from_user) {
  Text text;
  text.append(bytes, from_user);
  return string(std::move(text));
}

Value Value::string(Text&& text) {
  const Span span{0, static_cast<uint32_t>(text.size())};
  return {Kind::kString, {.span = span}, new StringStorage(std::move(text))};
}

Value Value::list(Items items, ListType type) {
  return {Kind::kList, {}, new List(std::move(items), type)};
}

Value Value::pair(const Value& first, const Value& second) {
  return list({first, second}, ListType::kTuple);
}

Value Value::empty_dict() { return {Kind::kDict, {}, new Dict}; }

bool Value::is_list(ListType type) const { return is_list() && as_list().type == type; }

bool Value::is_indexable_list() const {
  return is_list() && !is_list(ListType::kGenerator) && !is_list(ListType::kDictView);
}

bool Value::is_same(const Value& other) const {
  return kind() == other.kind() && !is_undefined() && shared_ == other.shared_ &&
         std::bit_cast<int64_t>(data_) == std::bit_cast<int64_t>(other.data_);
}

bool Value::truthy() const {
  if (is_integer()) return data_.integer != 0;
  if (is_number()) return data_.real != 0;
  if (is_string()) return data_.span.begin != data_.span.end;
  if (is_list()) return is_list(ListType::kGenerator) || !as_list().items.empty();
  if (is_dict()) return !as_dict().entries().empty();
  return is_object();
}

std::string_view Value::type_name() const {
  constexpr std::array kKinds = {"undefined", "none", "bool", "int", "float", "str", "", "dict"};
  constexpr std::array kLists = {"list", "tuple", "range", "dict view", "generator"};
  if (is_object()) return as_object().type_name();
  if (is_list()) return kLists.at(static_cast<size_t>(as_list().type));
  return kKinds.at(static_cast<size_t>(kind()));
}

void Value::require_defined() const {
  if (!is_undefined()) return;
  if (shared_ == nullptr) fail("a value is undefined");
  fail("'{}' is undefined", excerpt(Value(Kind::kString, data_, shared_).view()));
}

void Value::fail_expected(std::string_view wanted) const {
  require_defined();
  fail("expected {}, not {}", wanted, type_name());
}

int64_t Value::as_integer() const {
  if (!is_integer()) fail_expected("an integer");
  return data_.integer;
}

double Value::as_real() const {
  if (!is_number()) fail_expected("a number");
  return is_integer() ? static_cast<double>(data_.integer) : data_.real;
}

Text& Value::storage() const {
  if (!is_string()) fail_expected("a string");
  return static_cast<StringStorage*>(shared_)->text;
}

std::string_view Value::view() const {
  const std::string& bytes = storage().marked_.text;
  return {bytes.data() + data_.span.begin, data_.span.end - data_.span.begin};
}

List& Value::as_list() const {
  if (!is_list()) fail_expected("a list");
  return *static_cast<List*>(shared_);
}

Dict& Value::as_dict() const {
  if (!is_dict()) fail_expected("a dict");
  return *static_cast<Dict*>(shared_);
}

Object& Value::as_object() const {
  if (!is_object()) fail_expected("a function");
  return *static_cast<Object*>(shared_);
}

Value Value::substring(size_t begin, size_t end) const {
  Value part = *this;
  part.data_.span = {static_cast<uint32_t>(data_.span.begin + begin),
                     static_cast<uint32_t>(data_.span.begin + end)};
  return part;
}

Value Value::concatenate(const Value& right) const {
  Text& text = storage();
  // A slice is not extended, as the bytes before it would count against the string limit.
  if (data_.span.begin == 0 && data_.span.end == text.size() && shared_ != right.shared_) {
    text.append(right);
    return substring(0, text.size()).with_markup(false);
  }
  Text joined;
  joined.append(*this);
  joined.append(right);
  return string(std::move(joined));
}

bool Value::has_user_text() const {
  const Text& text = storage();
  const auto mark = text.mark_after(data_.span.begin);
  return mark != text.marked_.from_user.end() && mark->begin < data_.span.end;
}

Value Value::with_markup(bool markup) const {
  Value result = *this;
  result.tag_.markup = markup;
  return result;
}

Text::~Text() { release_memory(claimed_); }

void Text::append(std::string_view bytes, bool from_user) {
  if (bytes.empty()) return;
  if (bytes.size() > kMaxStringBytes - size()) fail_string_size();
  spend_bytes(bytes.size());
  std::string& text = marked_.text;
  if (const size_t needed = size() + bytes.size(); needed > text.capacity()) {
    const size_t capacity = std::max(needed, 2 * text.capacity());
    claim_memory(capacity - text.capacity());
    claimed_ += capacity - text.capacity();
    text.reserve(capacity);
  }
  text.append(bytes);
  if (from_user) mark(size() - bytes.size(), size());
}

void Text::append(const Value& string) {
  const size_t start = size();
  append(string.view());
  if (size() == start) return;
  const Text& source = string.storage();
  const size_t begin = string.data_.span.begin;
  const size_t end = string.data_.span.end;
  for (auto range = source.mark_after(begin);
       range != source.marked_.from_user.end() && range->begin < end; ++range) {
    mark(start + std::max(range->begin, begin) - begin, start + std::min(range->end, end) - begin);
  }
}

void Text::append_repeated(const Value& string, int64_t times) {
  if (string.view().empty() || times <= 0) return;
  if (static_cast<size_t>(times) > kMaxStringBytes / string.view().size()) fail_string_size();
  // Doubling keeps a long run of one character to a few copies.
  for (Value run = string;; run = run.concatenate(run)) {
    if (times % 2 == 1) append(run);
    times /= 2;
    if (times == 0) break;
  }
}

void Text::mark(size_t begin, size_t end) {
  std::vector<ByteRange>& marks = marked_.from_user;
  if (!marks.empty() && marks.back().end == begin) {
    marks.back().end = end;
    return;
  }
  constexpr size_t kBytesWithSlack = 2 * sizeof(ByteRange);
  claim_memory(kBytesWithSlack);
  claimed_ += kBytesWithSlack;
  marks.push_back({begin, end});
}

std::vector<ByteRange>::const_iterator Text::mark_after(size_t offset) const {
  return std::partition_point(marked_.from_user.begin(), marked_.from_user.end(),
                              [offset](const ByteRange& range) { return range.end <= offset; });
}

List::List(Items list_items, ListType list_type) : items(std::move(list_items)), type(list_type) {
  for (const Value& item : items) hold(item);
}

void push(Items& items, Value item) {
  spend();
  if (items.size() >= kMaxListItems) fail("a list passed the limit of {} items", kMaxListItems);
  items.push_back(std::move(item));
}

size_t Dict::position(const Value& key) const {
  if (slots_.empty()) {
    size_t entry = 0;
    while (entry < entries_.size() && !equal(entries_[entry].key, key)) ++entry;
    return entry;
  }
  for (size_t slot = hash_key(key);; ++slot) {
    const uint32_t number = slots_[slot & (slots_.size() - 1)];
    if (number == 0) return entries_.size();
    if (equal(entries_[number - 1].key, key)) return number - 1;
  }
}

void Dict::index(size_t entry) {
  size_t slot = hash_key(entries_[entry].key);
  for (; slots_[slot & (slots_.size() - 1)] != 0; ++slot) spend();
  slots_[slot & (slots_.size() - 1)] = static_cast<uint32_t>(entry + 1);
}

const Value* Dict::find(const Value& key) const {
  const size_t entry = position(key);
  return entry < entries_.size() ? &entries_[entry].value : nullptr;
}

void Dict::set(const Value& key, Value value) {
  if (!is_hashable(key)) fail("a {} cannot be a key", key.type_name());
  hold(key);
  hold(value);
  if (const size_t entry = position(key); entry < entries_.size()) {
    entries_[entry].value = std::move(value);
    return;
  }
  entries_.push_back({key, std::move(value)});
  if (entries_.size() <= kMaxScannedEntries) return;
  if (2 * entries_.size() <= slots_.size()) {
    index(entries_.size() - 1);
    return;
  }
  slots_.assign(std::bit_ceil(2 * entries_.size()), 0);
  for (size_t entry = 0; entry < entries_.size(); ++entry) index(entry);
}

Value Object::call(Arguments& /*arguments*/) { fail("a {} cannot be called", type_name()); }

}  // namespace suri::jinja
