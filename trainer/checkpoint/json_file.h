// Forwards to core/json/json.h, which new code includes.
#pragma once

#include "core/json/json.h"
