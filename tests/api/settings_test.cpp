// The tables of settings.

#include <gmock/gmock.h>

#include <set>
#include <sstream>

#include "suri/error.h"
#include "suri/options.h"
#include "suri/sampling.h"

namespace suri::test {
namespace {

/// Sets each row to a value that is not its default, and looks at all the others.
template <class Options>
void expect_a_field_for_each_row(const auto& table) {
  for (const Setting<Options>& setting : table) {
    Options options;
    setting.check(options);
    for (const char* text : {"0", "2", "on", "2G"}) {
      const std::optional<SettingValue> value = setting.parse(text);
      if (value && value != setting.default_value()) setting.set(options, *value);
    }
    for (const Setting<Options>& other : table) {
      EXPECT_EQ(other.get(options) != other.default_value(), other.name == setting.name)
          << setting.name << " and " << other.name;
    }
  }
}

TEST(Settings, EachRowHasAFieldOfItsOwnAndAValidDefault) {
  expect_a_field_for_each_row<SamplingOptions>(kSamplingSettings);
  expect_a_field_for_each_row<LoadOptions>(kLoadSettings);
}

TEST(Settings, NoNameOrFlagMeansTwoThings) {
  std::set<std::string> seen;
  const auto add = [&](std::initializer_list<std::string_view> lists) {
    for (const std::string_view list : lists) {
      std::istringstream words{std::string(list)};
      for (std::string word; words >> word;) EXPECT_TRUE(seen.insert(word).second) << word;
    }
  };
  for (const auto& row : kSamplingSettings) add({row.name, row.flags, row.aliases});
  for (const auto& row : kLoadSettings) add({row.name, row.flags});
}

TEST(Settings, TextIsReadByTheFieldsTypeAndRange) {
  const std::tuple<std::string_view, std::string_view, std::optional<SettingValue>> cases[] = {
      {"context", "512", 512},
      {"context", "-1", {}},
      {"context", "1.5", {}},
      {"context", "4294967296", {}},
      {"context", "", {}},
      {"rope_freq_base", "+1e4", 1e4F},
      {"rope_freq_base", "inf", {}},
      {"rope_freq_base", "nan", {}},
      {"mmap", "off", false},
      {"mmap", "2", {}},
      {"ram_limit", "1.5 gib", uint64_t{3} << 29},
      {"ram_limit", "8", {}},
      {"ram_limit", "-1G", {}},
      {"device", "cpu", std::string("cpu")}};
  for (const auto& [name, text, value] : cases) {
    EXPECT_EQ(find_setting(kLoadSettings, name)->parse(text), value) << name << "=" << text;
  }
  EXPECT_THAT(
      [] { find_setting(kSamplingSettings, "repeat_penalty")->check({.repeat_penalty = 0}); },
      testing::ThrowsMessage<Error>(
          testing::StrEq("repeat_penalty must be a finite number above 0, not 0")));
}

}  // namespace
}  // namespace suri::test
