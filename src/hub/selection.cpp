#include "hub/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>

#include "hub/text.h"

namespace suri::hub {
namespace {

using Words = std::initializer_list<std::string_view>;

/// Near four bits first, then more bits, then fewer, and unquantized last.
const Words kForRunning = {"Q4_K_M",  "Q4_K",   "Q4_K_S", "Q4_K_L", "Q4_K_XL",   "IQ4_XS",
                           "IQ4_NL",  "Q4_0",   "Q4_1",   "MXFP4",  "MXFP4_MOE", "Q5_K_M",
                           "Q5_K",    "Q5_K_S", "Q5_0",   "Q5_1",   "Q6_K",      "Q8_0",
                           "Q3_K_L",  "Q3_K_M", "Q3_K_S", "IQ3_M",  "IQ3_S",     "IQ3_XS",
                           "IQ3_XXS", "Q2_K",   "IQ2_M",  "F16",    "BF16",      "F32"};
/// Tried before those.
const Words kForConverting = {"BF16", "F16", "F32", "Q8_0", "Q6_K", "Q5_K_M"};

size_t index_in(Words words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) - words.begin();
}

bool is_one_of(Words words, std::string_view word) { return index_in(words, word) < words.size(); }

bool is_number(std::string_view text) { return text.find_first_not_of("0123456789") == text.npos; }

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool starts_quant(std::string_view word) {
  if (is_one_of({"F16", "BF16", "F32", "FP16", "FP32", "MXFP4"}, word)) return true;
  if (word.starts_with('I') || word.starts_with('T')) word.remove_prefix(1);
  return word.size() == 2 && word[0] == 'Q' && is_number(word.substr(1));
}

bool continues_quant(std::string_view word) {
  return is_one_of({"0", "1", "4", "8", "K", "NL", "XXS", "XS", "S", "M", "L", "XL", "MOE"}, word);
}

/// The last quant in an upper-case name, as long as it can be: Q4_K_M is never read as Q4_K.
std::string quant_in(std::string_view name) {
  std::string quant;
  bool may_continue = false;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = ++end) {
    while (end < name.size() && is_alphanumeric(name[end])) ++end;
    const std::string_view word = name.substr(begin, end - begin);
    if (starts_quant(word)) {
      quant = word;
      may_continue = true;
    } else if (may_continue && name[begin - 1] == '_' && continues_quant(word)) {
      (quant += '_') += word;
    } else {
      may_continue = false;
    }
  }
  return quant;
}

/// FP16 is another spelling of F16.
std::string canonical(std::string quant) {
  if (quant.starts_with("FP")) quant.erase(1, 1);
  return quant;
}

struct PartName {
  std::string model;
  size_t count = 1;
};

/// Takes apart "MODEL[-00001-OF-00003][.GGUF]".
PartName parse_part(std::string_view name) {
  if (name.ends_with(".GGUF")) name.remove_suffix(5);
  constexpr size_t kSuffixBytes = 15;
  if (name.size() > kSuffixBytes) {
    const std::string_view suffix = name.substr(name.size() - kSuffixBytes);
    if (suffix[0] == '-' && is_number(suffix.substr(1, 5)) && suffix.substr(6, 4) == "-OF-" &&
        is_number(suffix.substr(10))) {
      name.remove_suffix(kSuffixBytes);
      return {std::string(name), std::stoul(std::string(suffix.substr(10)))};
    }
  }
  return {std::string(name)};
}

bool is_accessory(const GgufModel& model) {
  const std::string_view file = base_name(model.name);
  if (file.find("MMPROJ") != file.npos || model.name.starts_with("MMPROJ")) return true;
  // "model-Q4_K_M-imatrix" is a model that was quantized with one.
  const bool is_quantized = model.quant.find('Q') != std::string::npos;
  return file.starts_with("IMATRIX") || (file.find("IMATRIX") != file.npos && !is_quantized);
}

bool matches(const GgufModel& model, const std::string& tag) {
  if (is_glob(tag)) {
    return std::any_of(model.parts.begin(), model.parts.end(), [&](const std::string& part) {
      return fnmatch(tag.c_str(), part.c_str(), FNM_CASEFOLD) == 0;
    });
  }
  const std::string wanted = parse_part(upper_case(tag)).model;
  if (model.quant == canonical(wanted) || model.name == wanted) return true;
  return model.name.ends_with(wanted) &&
         std::string_view("-./").find(model.name[model.name.size() - wanted.size() - 1]) !=
             std::string_view::npos;
}

}  // namespace

bool is_glob(const std::string& tag) { return tag.find_first_of("*?[") != tag.npos; }

std::vector<GgufModel> find_gguf_models(const FileNames& files, const std::string& tag,
                                        Preference preference) {
  // Keyed on the path's own letters, since parts are found by name.
  std::map<std::pair<std::string, size_t>, GgufModel> grouped;
  for (const std::string& file : files) {
    const std::string upper = upper_case(file);
    if (!upper.ends_with(".GGUF")) continue;
    const PartName part = parse_part(upper);
    GgufModel& model = grouped[{file.substr(0, part.model.size()), part.count}];
    if (model.parts.empty()) model = {part.model, canonical(quant_in(part.model)), {}, part.count};
    if (!model.is_whole() || model.parts.empty()) model.parts.push_back(file);
  }

  std::vector<GgufModel> models;
  for (auto& [key, model] : grouped) {
    if (!is_accessory(model) && (tag.empty() || matches(model, tag))) {
      models.push_back(std::move(model));
    }
  }
  // Among equals, a longer name is likelier to be something special.
  const auto rank = [preference](const GgufModel& model) {
    const bool converts = preference == Preference::for_converting;
    return std::tuple(!model.is_whole(), converts ? index_in(kForConverting, model.quant) : 0,
                      index_in(kForRunning, model.quant), model.name.size(), model.expected_parts);
  };
  std::stable_sort(models.begin(), models.end(),
                   [&](const GgufModel& a, const GgufModel& b) { return rank(a) < rank(b); });
  return models;
}

bool are_variants(const GgufModel& a, const GgufModel& b) {
  const auto family = [](const GgufModel& model) {
    const std::string_view file = base_name(model.name);
    const std::string quant = quant_in(file);
    return quant.empty() ? file : file.substr(0, file.rfind(quant));
  };
  return family(a) == family(b);
}

std::string list_tags(const std::vector<GgufModel>& models) {
  constexpr size_t kMaxListed = 64;
  std::set<std::string> tags;
  for (const GgufModel& model : models) {
    tags.insert(model.quant.empty() ? model.parts.front() : model.quant);
  }
  std::string list;
  size_t listed = 0;
  for (const std::string& tag : tags) {
    if (++listed > kMaxListed) return list + " and more";
    list += (list.empty() ? "" : ", ") + tag;
  }
  return list;
}

bool has_checkpoint(const FileNames& files) {
  return files.contains(kConfig) && (files.contains(kWeights) || files.contains(kWeightIndex));
}

std::vector<std::string> checkpoint_side_files(const FileNames& files) {
  const Words names = {kConfig,
                       "generation_config.json",
                       "tokenizer.json",
                       "tokenizer.model",
                       "tokenizer_config.json",
                       "special_tokens_map.json",
                       "added_tokens.json",
                       "chat_template.jinja",
                       "chat_template.json",
                       "modules.json",
                       "sentence_bert_config.json"};
  const Words repeated_in_tokenizer_json = {"vocab.json", "merges.txt", "vocab.txt"};
  const bool has_tokenizer_json = files.contains("tokenizer.json");
  std::vector<std::string> chosen;
  for (const std::string& file : files) {
    if (is_one_of(names, file) || file.ends_with("_Pooling/config.json") ||
        (!has_tokenizer_json && is_one_of(repeated_in_tokenizer_json, file)) ||
        (file.starts_with("additional_chat_templates/") && file.ends_with(".jinja"))) {
      chosen.push_back(file);
    }
  }
  return chosen;
}

}  // namespace suri::hub
