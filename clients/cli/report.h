// What poolctl prints: text for people, or JSON.

#ifndef POOLSERVE_CLIENTS_CLI_REPORT_H_
#define POOLSERVE_CLIENTS_CLI_REPORT_H_

#include <span>
#include <string>

#include "clients/cpp/load_generator.h"
#include "clients/cpp/request.h"

namespace poolserve::cli {

// `files` says where each output was saved. If it is empty, the values are shown.
std::string Report(const client::Response& response, std::span<const std::string> files, bool json);
std::string Report(const v1::ExplainResponse& explanation, bool json);
std::string Report(const v1::GetInfoResponse& info, bool json);
std::string Report(const client::LoadReport& load, bool json);
// The value alone, or {"key": value}.
std::string Report(const std::string& key, const std::string& value, bool json);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_REPORT_H_
