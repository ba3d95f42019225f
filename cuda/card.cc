#include "cuda/card.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace trainer::cuda {
namespace {

namespace fs = std::filesystem;

std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// A container sees its host's whole PCI bus, so a card with a driver counts only through its device files.
bool driverless_card_on_bus() {
  constexpr std::string_view kNvidia = "0x10de";
  constexpr std::string_view kDisplayClass = "0x03";
  std::error_code error;
  for (const fs::path& device : fs::directory_iterator("/sys/bus/pci/devices", error)) {
    if (first_word(device / "vendor") == kNvidia && first_word(device / "class").starts_with(kDisplayClass) &&
        fs::read_symlink(device / "driver", error).filename() != "nvidia") {
      return true;
    }
  }
  return false;
}

}  // namespace

bool cards_are_hidden() {
  const char* value = std::getenv("CUDA_VISIBLE_DEVICES");
  if (value == nullptr) return false;
  const std::string_view list = value;
  return list.empty() || list.starts_with('-') || list == "none" || list == "NoDevFiles";
}

bool card_is_exposed() {
  std::error_code error;
  return !cards_are_hidden() && (fs::exists("/dev/nvidiactl", error) || driverless_card_on_bus());
}

}  // namespace trainer::cuda
