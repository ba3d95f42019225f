// The name of this host, for messages, lock files and grouping ranks.
#pragma once

#include <string>

namespace trainer {

std::string host_name();

}  // namespace trainer
