// Forwards to core/io/watched_path.h, which new code includes.
#pragma once

#include "core/io/watched_path.h"
