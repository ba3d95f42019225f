// Finds the assistant's answers in a rendered conversation.
#pragma once

#include <cstddef>
#include <vector>

#include "trainer/chat/loss_mask.h"
#include "trainer/chat/renderer.h"
#include "trainer/chat/turn_layout.h"

namespace trainer {

// Returns the bytes of `whole` that are in the loss: each answer from the end of its header to the end of the
// marker that ends its turn. `renderer` holds `conversation`, and `whole` is its rendering.
std::vector<ByteSpan> find_answers(const Conversation& conversation, const Renderer& renderer,
                                   const Rendering& whole, const TurnLayout& layout);

}  // namespace trainer
