// A line on a terminal's standard error, which is erased when the work ends.

#ifndef POOLSERVE_CLIENTS_CLI_PROGRESS_BAR_H_
#define POOLSERVE_CLIENTS_CLI_PROGRESS_BAR_H_

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <string>

#include "absl/strings/str_format.h"

namespace poolserve::cli {

class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Erase(); }

  void Erase() {
    if (percent_ >= 0) std::cerr << "\r\033[K";
    percent_ = -1;
  }

  void Show(double fraction, const std::string& text) {
    const int percent = std::clamp(static_cast<int>(100 * fraction), 0, 100);
    if (!on_terminal_ || percent == percent_) return;
    percent_ = percent;
    const std::string done(percent / 4, '#');
    std::cerr << absl::StrFormat("\r[%-25s] %3d%% %s\033[K", done, percent, text);
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  int percent_ = -1;
};

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_PROGRESS_BAR_H_
