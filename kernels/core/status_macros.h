// Early returns for absl::Status and absl::StatusOr.

#ifndef POOLSERVE_KERNELS_CORE_STATUS_MACROS_H_
#define POOLSERVE_KERNELS_CORE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define POOLSERVE_RETURN_IF_ERROR(expression)                                 \
  do {                                                                        \
    if (::absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define POOLSERVE_CONCAT_TOKENS(a, b) a##b
#define POOLSERVE_CONCAT(a, b) POOLSERVE_CONCAT_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define POOLSERVE_ASSIGN_OR_RETURN(target, expression)     \
  auto POOLSERVE_CONCAT(result_, __LINE__) = (expression); \
  if (!POOLSERVE_CONCAT(result_, __LINE__).ok())           \
    return POOLSERVE_CONCAT(result_, __LINE__).status();   \
  target = *std::move(POOLSERVE_CONCAT(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

#endif  // POOLSERVE_KERNELS_CORE_STATUS_MACROS_H_
