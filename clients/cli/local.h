// What --local runs in the place of a server: the engine, in this process.

#ifndef POOLSERVE_CLIENTS_CLI_LOCAL_H_
#define POOLSERVE_CLIENTS_CLI_LOCAL_H_

#include <string>

#include "absl/status/statusor.h"
#include "clients/cpp/request.h"

namespace poolserve::cli {

// `models` is a folder as the server's --models takes, or empty.
absl::StatusOr<client::Response> RunLocally(const client::Request& request,
                                            const std::string& models);
absl::StatusOr<v1::ExplainResponse> ExplainLocally(const client::Request& request,
                                                   const std::string& models);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_LOCAL_H_
