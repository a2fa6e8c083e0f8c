#include "formats/token.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "formats/errors.h"
#include "formats/json.h"
#include "kernels/core/status_macros.h"

namespace poolserve {

absl::StatusOr<std::string> ReadToken(const std::filesystem::path& path) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::string contents, ReadFile(path));
  absl::StatusOr<std::string> token = CleanText(contents);
  if (!token.ok()) return InContext(path, token.status());
  if (token->empty() || !std::ranges::all_of(*token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        path.string() + ": a token must be one line of printable ASCII, without spaces");
  }
  return token;
}

}  // namespace poolserve
