#include "server/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"

namespace poolserve::server {
namespace {

void AppendJsonString(std::string_view text, std::string& line) {
  line += '"';
  for (const char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      absl::StrAppend(&line, "\\u", absl::Hex(c, absl::kZeroPad4));
    } else {
      line += c;
    }
  }
  line += '"';
}

spdlog::level::level_enum Severity(Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

}  // namespace

void StartLog(const std::string& least_level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("poolserve"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(least_level));
}

bool LogsLevel(Level level) { return spdlog::should_log(Severity(level)); }

void Log(Level level, std::string_view event, std::initializer_list<LogField> fields) {
  if (!LogsLevel(level)) return;
  std::string line = R"("event":)";
  AppendJsonString(event, line);
  for (const auto& [name, value] : fields) {
    line += ',';
    AppendJsonString(name, line);
    line += ':';
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      AppendJsonString(*text, line);
    } else {
      absl::StrAppend(&line, std::get<int64_t>(value));
    }
  }
  spdlog::default_logger_raw()->log(Severity(level), spdlog::string_view_t(line));
}

}  // namespace poolserve::server
