// Which build of the program this is.
#pragma once

#include <string>

namespace trainer {

// The version, the commit, the back ends, and the versions of the libraries; a line each.
std::string version_text();

}  // namespace trainer
