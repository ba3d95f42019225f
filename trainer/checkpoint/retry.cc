#include "trainer/checkpoint/retry.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <thread>

namespace trainer {

void with_retries(const std::function<void()>& action) {
  for (const int milliseconds : {20, 500, 3000}) {
    try {
      action();
      return;
    } catch (const std::runtime_error& error) {
      std::fputs(fmt::format("warning: {}; trying again\n", error.what()).c_str(), stderr);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  }
  action();
}

}  // namespace trainer
