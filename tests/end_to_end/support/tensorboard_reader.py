"""Prints a folder's scalars as {tag: [[step, value], ...]}, read as TensorBoard's server reads them."""

import json
import sys

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

events = EventAccumulator(sys.argv[1], tensor_size_guidance={"scalars": 0}).Reload()
tags = events.PluginTagToContent("scalars")
json.dump(
    {tag: [[e.step, make_ndarray(e.tensor_proto).item()] for e in events.Tensors(tag)] for tag in tags},
    sys.stdout,
)
