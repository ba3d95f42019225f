// Looks for NVIDIA cards without the help of CUDA.
#pragma once

namespace trainer::cuda {

// Whether CUDA_VISIBLE_DEVICES is set to name no card.
bool cards_are_hidden();

// Whether this process was given a card that the user has not hidden.
bool card_is_exposed();

}  // namespace trainer::cuda
