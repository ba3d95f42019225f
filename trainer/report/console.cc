#include "trainer/report/console.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>

namespace trainer {

void say(const std::string& line) {
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

void warn(const std::string& message) { std::fputs(("warning: " + message + "\n").c_str(), stderr); }

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace trainer
