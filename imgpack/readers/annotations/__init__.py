"""Boxes, masks, captions and pairs, as people keep them beside their images."""
