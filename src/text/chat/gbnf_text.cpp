#include "text/chat/gbnf_text.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.h"
#include "text/chat/json_scanner.h"

namespace suri::chat {
namespace {

/// Each is a group inside the last, and a grammar's depth is limited.
constexpr size_t kMaxMarkerCharacters = 48;

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
  return text.substr(0, size);
}

std::string class_member(std::string_view character) {
  return character.size() > 1 ? std::string(character)
                              : format("\\x{:02x}", static_cast<uint8_t>(character[0]));
}

/// What may follow each character that `texts` begin with, as alternatives. `nexts` gets those
/// characters. No text is completed, and none of `firsts` comes again.
std::string short_of(const std::vector<std::string_view>& texts, const std::string& firsts,
                     std::string& nexts) {
  std::map<std::string_view, std::vector<std::string_view>> by_next;
  for (const std::string_view text : texts) {
    const std::string_view next = first_character(text);
    by_next[next].push_back(text.substr(next.size()));
  }
  std::string alternatives;
  for (const auto& [next, rests] : by_next) {
    nexts += class_member(next);
    if (std::find(rests.begin(), rests.end(), "") != rests.end()) continue;
    std::string later;
    const std::string longer = short_of(rests, firsts, later);
    alternatives +=
        format(" | [{0}] ([^{1}{2}] [^{1}]*{3})?", class_member(next), firsts, later, longer);
  }
  return alternatives;
}

}  // namespace

std::string telltale(Atoms atoms) {
  if (const size_t tag = find_tag(atoms); tag < atoms.size()) {
    // So that "<function name=" leaves "<functional>" alone.
    const bool is_open = !atoms[tag].text.ends_with('>') && !atoms[tag].text.ends_with(']');
    const bool has_space = tag + 1 < atoms.size() && atoms[tag + 1].kind == Atom::Kind::space;
    return spell(atoms.subspan(tag, is_open && has_space ? 2 : 1));
  }
  const auto is_hole = [](const Atom& atom) { return atom.kind == Atom::Kind::hole; };
  const Atoms start(atoms.begin(), std::find_if(atoms.begin(), atoms.end(), is_hole));
  return std::string(trimmed(spell(start)));
}

std::string text_without(const std::vector<std::string>& markers, std::string_view barred_start) {
  std::set<std::string_view> starts;
  for (const std::string& marker : markers) {
    if (!marker.empty()) starts.insert(first_character(marker));
  }
  std::string firsts = "\\x00";
  for (const std::string_view start : starts) firsts += class_member(start);

  // A marker is cut before any character that could begin another, so that none overlap.
  std::vector<std::string_view> cut;
  for (const std::string_view marker : markers) {
    size_t size = 0;
    for (size_t count = 0; size < marker.size() && count < kMaxMarkerCharacters; ++count) {
      const std::string_view next = first_character(marker.substr(size));
      if (count > 0 && starts.contains(next)) break;
      size += next.size();
    }
    if (size > 0) cut.push_back(marker.substr(0, size));
  }
  std::string unused;
  const std::string near_misses = short_of(cut, firsts, unused);
  const std::string start =
      barred_start.empty()
          ? format("[^{}]*", firsts)
          : format(R"([ \t\r\n]* ([^ \t\r\n{0}{1}] [^{0}]*)?)", firsts, barred_start);
  return near_misses.empty() ? start : format("{} ({})*", start, near_misses.substr(3));
}

}  // namespace suri::chat
