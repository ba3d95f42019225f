// The definitions of core/update/kernels.h as fp64 loops. They share the rules' formulas with the back ends;
// the tests hold those against the original optimizers.
#pragma once

#include <memory>

#include "core/update/kernels.h"

namespace trainer::selftest {

std::unique_ptr<UpdateKernels> make_reference_update_kernels();

}  // namespace trainer::selftest
