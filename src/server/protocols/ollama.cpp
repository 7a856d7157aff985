#include "server/protocols/ollama.h"

#include <algorithm>
#include <charconv>
#include <chrono>

#include "base/decimal.h"
#include "base/format.h"
#include "base/os/hash.h"

namespace suri::server::ollama {
namespace {

/// Some thirty years. Anything longer is for ever, and could overflow a clock.
constexpr double kLongestKeepAlive = 1e9;

/// Go's form, such as "1h30m". A bare number, which Go refuses, is seconds.
std::optional<double> parse_duration(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"ns", 1e-9},      {"us", 1e-6}, {"\u00B5s", 1e-6},
      {"\u03BCs", 1e-6}, {"ms", 1e-3}, {"s", 1},
      {"m", 60},         {"h", 3600},  {"", 1}};
  constexpr std::string_view kDigits = "0123456789.";
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  double seconds = 0;
  do {
    const size_t digits = std::min(text.find_first_not_of(kDigits), text.size());
    const size_t end = std::min(text.find_first_of(kDigits, digits), text.size());
    double count = 0;
    const auto read = from_decimal(text.data(), text.data() + digits, count);
    const std::string_view name = text.substr(digits, end - digits);
    const auto* unit = std::find_if(std::begin(kUnits), std::end(kUnits),
                                    [&](const auto& known) { return known.first == name; });
    const bool is_number = read.ec == std::errc() && read.ptr == text.data() + digits;
    if (!is_number || unit == std::end(kUnits)) return std::nullopt;
    seconds += count * unit->second;
    text.remove_prefix(end);
  } while (!text.empty());
  return sign * seconds;
}

}  // namespace

std::string tagged(const std::string& name) {
  return name.find(':') == name.npos ? name + ":latest" : name;
}

std::string reply_name(const Field& body, const std::string& model_name) {
  // Every line of a stream repeats it.
  constexpr size_t kLongestRepeated = 512;
  const std::string_view given = body["model"].text_or("");
  return given.empty() || given.size() > kLongestRepeated ? tagged(model_name) : std::string(given);
}

std::string hex_digest(std::string_view text) { return in_hexadecimal(os::sha256(text)); }

std::string timestamp(double unix_time) {
  using namespace std::chrono;
  const sys_time<microseconds> moment(floor<microseconds>(duration<double>(unix_time)));
  const year_month_day date(floor<days>(moment));
  const hh_mm_ss time(moment - sys_days(date));
  return suri::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z", static_cast<int>(date.year()),
                      static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                      time.hours().count(), time.minutes().count(), time.seconds().count(),
                      time.subseconds().count());
}

std::string timestamp_in(double seconds) {
  const ModelPool::Seconds now = std::chrono::system_clock::now().time_since_epoch();
  return timestamp(now.count() + seconds);
}

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

std::optional<ModelPool::Seconds> read_keep_alive(const Field& body) {
  const Field field = body["keep_alive"];
  if (!field) return std::nullopt;
  std::optional<double> seconds;
  if (field.is_text()) seconds = parse_duration(field.text());
  if (field.is_number()) seconds = field.number_or(0);
  if (!seconds) field.reject(R"(a number of seconds, or a duration such as "10m")");
  if (*seconds < 0 || *seconds > kLongestKeepAlive) return std::nullopt;
  return ModelPool::Seconds(*seconds);
}

void keep_alive(const Call& call) {
  if (const auto time = read_keep_alive(call.body)) call.lease.keep_for(*time);
}

int wanted_context(const Call& call) {
  const int context = call.model.memory().context;
  const int asked = call.body["options"]["num_ctx"].whole_or(0);
  if (asked <= 0) return context;
  const ServedModel& model = call.lease.served();
  const std::string_view stated = model.metadata(model.info.architecture + ".context_length");
  int trained = 0;
  std::from_chars(stated.data(), stated.data() + stated.size(), trained);
  return std::min(asked, std::max(trained, context));
}

JsonText& add_durations(JsonText& reply, const ModelPool::Lease& lease) {
  const ModelPool::Seconds total = ModelPool::Clock::now() - lease.asked();
  return reply.set("total_duration", nanoseconds(total.count()))
      .set("load_duration", nanoseconds(lease.wait().count()));
}

}  // namespace suri::server::ollama
