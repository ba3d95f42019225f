// Which build of the program this is.
#pragma once

#include <string>

namespace trainer {

// Returns a line each for the version, the commit, the back ends and the versions of the libraries.
std::string version_text();

}  // namespace trainer
