#pragma once

// How ranks write things for one another. All have the same build, and little-endian processors.

#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "program/backend.h"

namespace suri::hosts {

/// What rank 0 asks of a device. Each request gets one reply, in order: a `bool`, and then the
/// result if that is true, or else an error's text.
enum class Ask {
  measure,
  compile,
  drop,
  run,
  read,
  hold_pages,
  copy_page,
  export_page,
  import_page,
  close
};

/// A copy of a batch, which owns its page tables.
struct OwnedBatch {
  Batch batch;
  std::vector<std::vector<std::vector<int>>> tables;  // by sequence and group
};

template <class Thing>
concept Plain = std::is_trivially_copyable_v<Thing> && !std::ranges::view<Thing>;

// Each structure's fields, for writing and for reading. They are taken apart whole, so that a new
// field cannot be forgotten.
template <class Archive, class Thing>
requires std::is_same_v<std::remove_const_t<Thing>, Capacity>
void carry(Archive& archive, Thing& capacity) {
  auto& [rows, scored_rows, context, pages, resident_share, shares_workspace, first_pages] =
      capacity;
  archive(rows, scored_rows, context, pages, resident_share, shares_workspace, first_pages);
}

template <class Archive, class Thing>
requires std::is_same_v<std::remove_const_t<Thing>, MemoryNeed>
void carry(Archive& archive, Thing& need) {
  auto& [weights, workspace, page, streamed, shareable] = need;
  archive(weights, workspace, page, streamed, shareable);
}

template <class Archive, class Thing>
requires std::is_same_v<std::remove_const_t<Thing>, Cut>
void carry(Archive& archive, Thing& cut) {
  auto& [begin, end, inputs, outputs] = cut;
  archive(begin, end, inputs, outputs);
}

class Writer {
 public:
  template <class... Things>
  Writer& operator()(const Things&... things) {
    (write(things), ...);
    return *this;
  }

  std::string bytes;

 private:
  void write(const Batch& batch);

  template <class Thing>
  void write(const Thing& thing) {
    if constexpr (Plain<Thing>) {
      bytes.append(reinterpret_cast<const char*>(&thing), sizeof(thing));
    } else if constexpr (!std::ranges::range<Thing>) {
      carry(*this, thing);
    } else if constexpr (Plain<std::ranges::range_value_t<Thing>>) {
      write(thing.size());
      bytes.append(reinterpret_cast<const char*>(thing.data()), std::span(thing).size_bytes());
    } else {
      write(thing.size());
      for (const auto& item : thing) write(item);
    }
  }
};

class Reader {
 public:
  explicit Reader(std::string bytes) : bytes_(std::move(bytes)) {}

  template <class... Things>
  void operator()(Things&... things) {
    (read(things), ...);
  }
  template <class Thing>
  Thing next() {
    Thing thing{};
    read(thing);
    return thing;
  }

 private:
  /// Throws if the message has fewer left.
  void take(void* to, size_t bytes);
  size_t next_count();
  void read(OwnedBatch& owned);

  template <class Thing>
  void read(Thing& thing) {
    if constexpr (Plain<Thing>) {
      take(&thing, sizeof(thing));
    } else if constexpr (!std::ranges::range<Thing>) {
      carry(*this, thing);
    } else if constexpr (Plain<std::ranges::range_value_t<Thing>>) {
      thing.resize(next_count());
      take(thing.data(), std::span(thing).size_bytes());
    } else {
      thing.resize(next_count());
      for (auto& item : thing) read(item);
    }
  }

  std::string bytes_;
  size_t taken_ = 0;
};

/// A reply: what `answer` writes, or the text of what it throws.
template <class Answer>
std::string reply_from(const Answer& answer) {
  try {
    Writer reply;
    answer(reply(true));
    return std::move(reply.bytes);
  } catch (const std::bad_alloc&) {
    return Writer()(false, std::string("out of memory")).bytes;
  } catch (const std::exception& error) {
    return Writer()(false, std::string(error.what())).bytes;
  }
}

}  // namespace suri::hosts
