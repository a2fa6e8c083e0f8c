// Helpers for error messages.

#ifndef POOLSERVE_FORMATS_ERRORS_H_
#define POOLSERVE_FORMATS_ERRORS_H_

#include <cerrno>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/program.h"  // IWYU pragma: export, for Quoted and InContext.

namespace poolserve {

// For a system call that has just failed.
inline absl::Status SystemError(const std::string& subject, int error = errno) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(subject, ": ", std::generic_category().message(error))};
}

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_ERRORS_H_
