#include "core/io/host.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "core/error.h"
#include "core/file.h"

namespace trainer {

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (::gethostname(name.data(), name.size()) != 0) {
    throw Error("cannot read this host's name: " + system_error_text());
  }
  return name.data();
}

}  // namespace trainer
