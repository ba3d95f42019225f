// Forwards to core/io/atomic_folder.h, which new code includes.
#pragma once

#include "core/io/atomic_folder.h"

namespace trainer {

using StagedFolder = AtomicFolder;

}  // namespace trainer
