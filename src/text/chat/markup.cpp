#include "text/chat/markup.h"

#include <algorithm>

#include "text/chat/json_scanner.h"

namespace suri::chat {
namespace {

using AtomKind = Atom::Kind;

constexpr size_t kMaxHoleBytes = 256;

bool is_in_word(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || byte == '_';
}

/// The size of the atom that starts `text`, if it has these two around some of `middle`.
size_t enclosed_size(std::string_view text, char first, std::string_view middle, char last) {
  if (text[0] != first) return 0;
  const size_t end = text.find_first_not_of(middle, 1);
  return end != std::string_view::npos && end > 2 && text[end] == last ? end + 1 : 0;
}

Atom first_atom(std::string_view text) {
  const auto atom = [&](AtomKind kind, size_t size) {
    return Atom{kind, std::string(text.substr(0, size))};
  };
  if (is_space(text[0])) return atom(AtomKind::space, 1);
  if (const size_t size = enclosed_size(text, '$', "abcdefghijklmnopqrstuvwxyz", '$')) {
    return atom(AtomKind::hole, size);
  }
  if (const size_t size = enclosed_size(text, '[', "ABCDEFGHIJKLMNOPQRSTUVWXYZ_/ ", ']')) {
    return atom(AtomKind::tag, size);
  }
  if (text[0] == '<') {
    const size_t end = std::min(text.find_first_of("<>$ \t\r\n", 1), text.size());
    if (end > 1) return atom(AtomKind::tag, text.substr(end).starts_with('>') ? end + 1 : end);
  }
  const bool is_word = is_in_word(text[0]);
  size_t size = 1;
  while (size < text.size() && (is_word ? is_in_word(text[size]) : (text[size] & 0xc0) == 0x80)) {
    ++size;
  }
  return atom(is_word ? AtomKind::word : AtomKind::symbol, size);
}

bool is_solid(const Atom& atom) { return atom.kind != AtomKind::space; }

bool begins_offered_name(std::string_view text, const Tools* offered) {
  if (offered == nullptr) return false;
  const auto next = offered->by_name.lower_bound(text);
  return next != offered->by_name.end() && next->first.starts_with(text);
}

/// How much of `text` fills the hole that `atoms` begin with.
size_t filled_size(Atoms atoms, std::string_view text, Names names) {
  const std::string_view hole = atoms[0].text;
  const auto next = std::find_if(atoms.begin() + 1, atoms.end(), is_solid);
  const bool has_delimiter = next != atoms.end() && next->kind == AtomKind::symbol;
  const auto fits = [&](size_t at) {
    const char byte = text[at];
    if (hole == kNumberHole) return byte >= '0' && byte <= '9';
    if (hole == kKeyHole && at == 0 && byte == '/') return false;  // as in a closing tag
    if (hole == kTypeHole) return is_in_word(byte);
    if (hole == kNameHole) {
      if (begins_offered_name(text.substr(0, at + 1), names.offered)) return true;
      if (names.must_be_offered) return false;
    }
    const std::string_view barred = hole == kKeyHole ? "\"<>" : "\"<>\\[]{}() ";
    return static_cast<uint8_t>(byte) >= ' ' && barred.find(byte) == std::string_view::npos &&
           !(has_delimiter && byte == next->text[0]);
  };
  size_t size = 0;
  while (size < std::min(text.size(), kMaxHoleBytes) && fits(size)) ++size;
  return size;
}

}  // namespace

Markup markup(std::string_view text) {
  Markup atoms;
  while (!text.empty()) text.remove_prefix(atoms.emplace_back(first_atom(text)).text.size());
  return atoms;
}

Markup joined(std::initializer_list<Atoms> parts) {
  Markup atoms;
  for (const Atoms part : parts) atoms.insert(atoms.end(), part.begin(), part.end());
  return atoms;
}

Markup tight(Atoms atoms) {
  auto begin = std::find_if(atoms.begin(), atoms.end(), is_solid);
  if (begin == atoms.end()) return {};
  auto end = std::find_if(atoms.rbegin(), atoms.rend(), is_solid).base();
  if (end != atoms.end() && end[-1].kind == AtomKind::word) ++end;
  if (begin != atoms.begin() && begin->kind == AtomKind::word) --begin;
  return {begin, end};
}

bool is_blank(Atoms atoms) { return std::none_of(atoms.begin(), atoms.end(), is_solid); }

size_t find_atom(Atoms atoms, std::string_view text, size_t from) {
  while (from < atoms.size() && atoms[from].text != text) ++from;
  return std::min(from, atoms.size());
}

size_t find_tag(Atoms atoms, size_t from) {
  while (from < atoms.size() && atoms[from].kind != AtomKind::tag) ++from;
  return std::min(from, atoms.size());
}

std::vector<Markup> pieces(Atoms atoms) {
  std::vector<Markup> all;
  for (size_t at = 0; at < atoms.size(); ++at) {
    const Atom& atom = atoms[at];
    if (atom.kind == AtomKind::word && at > 0 && atoms[at - 1].kind == AtomKind::tag) {
      all.back().push_back(atom);
    } else if (is_solid(atom) && atom.kind != AtomKind::hole) {
      all.push_back({atom});
    }
  }
  return all;
}

std::string spell(Atoms atoms, const Filling& filling) {
  std::string text;
  for (const Atom& atom : atoms) {
    if (atom.kind != AtomKind::hole) text += atom.text;
    if (atom.text == kNameHole) text += filling.name;
    if (atom.text == kKeyHole) text += filling.key;
    if (atom.text == kTypeHole) text += filling.type;
    if (atom.text == kIdHole) text += filling.id;
    if (atom.text == kNumberHole) text += '0';
  }
  return text;
}

Match match(Atoms atoms, std::string_view text, bool at_end, Names names) {
  Match found;
  const auto undecided = [&] {
    found.state = at_end ? Match::State::none : Match::State::partial;
    return found;
  };
  std::string_view rest = text;
  const Atom* last = nullptr;
  for (size_t index = 0; index < atoms.size(); ++index) {
    const Atom& atom = atoms[index];
    if (!is_solid(atom)) continue;
    while (last != nullptr && !rest.empty() && is_space(rest[0])) rest.remove_prefix(1);
    size_t size = atom.text.size();
    if (atom.kind == AtomKind::hole) {
      size = filled_size(atoms.subspan(index), rest, names);
      if (size == rest.size() && !at_end) return undecided();
      const std::string_view filler = trimmed(rest.substr(0, size));
      if (filler.empty()) return {};
      if (atom.text == kNameHole) {
        if (names.must_be_offered && !names.offered->by_name.contains(filler)) return {};
        found.filling.name = filler;
      }
      if (atom.text == kKeyHole) found.filling.key = filler;
      if (atom.text == kTypeHole) found.filling.type = filler;
    } else if (!rest.starts_with(atom.text)) {
      return atom.text.starts_with(rest) ? undecided() : Match{};
    }
    rest.remove_prefix(size);
    last = &atom;
    ++found.atoms;
  }
  if (last == nullptr) return {};
  if (last->kind == AtomKind::word) {
    if (rest.empty() && !at_end) return undecided();
    if (!rest.empty() && is_in_word(rest[0])) return {};
  }
  found.state = Match::State::whole;
  found.size = text.size() - rest.size();
  return found;
}

bool Longest::offer(const Match& candidate) {
  waits |= candidate.is_partial();
  if (!candidate.is_whole() || candidate.size <= best.size) return false;
  best = candidate;
  return true;
}

}  // namespace suri::chat
