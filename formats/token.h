// The file that holds a bearer token.

#ifndef POOLSERVE_FORMATS_TOKEN_H_
#define POOLSERVE_FORMATS_TOKEN_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace poolserve {

// One word of printable ASCII. A byte order mark and white space around it are dropped. Errors name
// the file and never quote it.
absl::StatusOr<std::string> ReadToken(const std::filesystem::path& path);

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_TOKEN_H_
