// Forwards to the two headers that new code includes.
#pragma once

#include "core/json/escape.h"
#include "trainer/metrics/metrics_log.h"
