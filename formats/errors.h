// Helpers for error messages.

#ifndef POOLSERVE_FORMATS_ERRORS_H_
#define POOLSERVE_FORMATS_ERRORS_H_

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace poolserve {

// A user's text, made short and printable.
inline std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 100;
  return absl::StrCat("\"", absl::CHexEscape(std::string(text.substr(0, kLongest))),
                      text.size() > kLongest ? "...\"" : "\"");
}

// Says where a failure happened.
inline absl::Status Within(const std::string& place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

// For a system call that has just failed.
inline absl::Status SystemError(const std::string& subject, int error = errno) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(subject, ": ", std::generic_category().message(error))};
}

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_ERRORS_H_
