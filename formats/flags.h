// Flags from the command line, from POOLSERVE_* variables and from a config file, in that order of
// precedence.

#ifndef POOLSERVE_FORMATS_FLAGS_H_
#define POOLSERVE_FORMATS_FLAGS_H_

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace poolserve {

// "max-steps" gives "POOLSERVE_MAX_STEPS".
inline std::string FlagVariable(const std::string& flag) {
  return "POOLSERVE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag, {{"-", "_"}}));
}

// Null if the variable is unset or empty.
inline const char* VariableValue(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): at start-up.
  return value != nullptr && *value != '\0' ? value : nullptr;
}

// CLI11's TOML, with keys in any letter case and with dashes or underscores.
class FlagFile : public CLI::ConfigTOML {
 public:
  std::vector<CLI::ConfigItem> from_config(std::istream& file) const override {
    const std::string text(std::istreambuf_iterator<char>(file), {});
    if (text.find('\0') != std::string::npos) {
      throw CLI::ConfigError("the config file is not UTF-8 text; save it as UTF-8");
    }
    std::istringstream lines(std::string(absl::StripPrefix(text, "\xEF\xBB\xBF")));
    std::vector<CLI::ConfigItem> items = CLI::ConfigTOML::from_config(lines);
    for (CLI::ConfigItem& item : items) {
      item.name = absl::AsciiStrToLower(absl::StrReplaceAll(item.name, {{"_", "-"}}));
    }
    // CLI11 would let the file win over the environment.
    std::erase_if(items, [](const CLI::ConfigItem& item) {
      return item.parents.empty() && VariableValue(FlagVariable(item.name)) != nullptr;
    });
    return items;
  }
};

// Gives each flag that `app` has so far its variable, and adds --config, whose own variable is
// `config_variable`.
inline void AddFlagSources(CLI::App& app, const std::string& config_variable) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_configurable()) option->envname(FlagVariable(option->get_single_name()));
  }
  const char* file = VariableValue(config_variable);
  app.set_config("--config", file != nullptr ? file : "",
                 "A file of `flag = value` lines (Env:" + config_variable + ")", file != nullptr)
      ->type_name("FILE");
  app.config_formatter(std::make_shared<FlagFile>());
  app.allow_config_extras(CLI::config_extras_mode::error);
}

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_FLAGS_H_
