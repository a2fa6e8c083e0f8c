#include "server/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <ctime>

#include "absl/strings/str_cat.h"

// Current gRPC and Protocol Buffers both log through Abseil. Older ones each have their own hook.
#if __has_include("absl/log/log_sink.h")
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#define POOLSERVE_ABSL_LOG
#else
#include <grpc/support/log.h>

#include "google/protobuf/stubs/logging.h"
#endif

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

// Any client can make a library complain, so only a few such lines are written each second.
void LogFromLibrary(std::string_view text, bool fatal) {
  constexpr int kMostEachSecond = 5;
  static std::atomic<std::time_t> second;
  static std::atomic<int> lines;
  if (const std::time_t now = std::time(nullptr); second.exchange(now) != now) lines = 0;
  if (++lines <= kMostEachSecond || fatal) {
    Log(fatal ? Level::kError : Level::kWarning, "library", {{"text", text}});
  }
}

#ifdef POOLSERVE_ABSL_LOG
void CaptureLibraryLogs() {
  struct Sink : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      if (entry.log_severity() == absl::LogSeverity::kInfo) return;
      LogFromLibrary(entry.text_message(), entry.log_severity() == absl::LogSeverity::kFatal);
    }
  };
  static absl::LogSink* const sink = new Sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink);
}
#else
void CaptureLibraryLogs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    LogFromLibrary(entry->message, std::string_view(entry->message).starts_with("assertion"));
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& text) {
        LogFromLibrary(text, level == google::protobuf::LOGLEVEL_FATAL);
      });
}
#endif

}  // namespace

void StartLog(const std::string& least_level) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("poolserve"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(least_level));
  CaptureLibraryLogs();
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
