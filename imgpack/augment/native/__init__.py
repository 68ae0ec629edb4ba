"""The `cpu` back end for native pixels, of any bit depth and bands. It renders one image at a time, in float32."""
