// Implements the part of Jinja that chat templates use, set up as in transformers. The rest is refused by
// name.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "trainer/chat/jinja_value.h"

namespace trainer::jinja {

// Writes the template's text for these variables, within a Budget of its own. Threads may share it.
using Renderer = std::function<std::string(Fields variables)>;

// The InputErrors of compiling and of rendering name no file.
Renderer compile(std::string_view source);

}  // namespace trainer::jinja
