"""A reader for your own DALI graph, in the place of `fn.readers.file` or `fn.readers.coco`. docs/dali.md says more."""

from imgpack.adapters.dali.api import load_state_dict, reader, state_dict

__all__ = ["load_state_dict", "reader", "state_dict"]
