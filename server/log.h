// The log: one JSON object a line, on standard error. Never give it tensor data or tokens, nor
// status messages, which can quote a request's values.

#ifndef POOLSERVE_SERVER_LOG_H_
#define POOLSERVE_SERVER_LOG_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace poolserve::server {

enum class Level { kDebug, kInfo, kWarning, kError };

using LogField = std::pair<std::string_view, std::variant<std::string_view, int64_t>>;

// `least_level` is "debug", "info", "warning" or "error".
void StartLog(const std::string& least_level);

bool LogsLevel(Level level);
void Log(Level level, std::string_view event, std::initializer_list<LogField> fields = {});

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_LOG_H_
