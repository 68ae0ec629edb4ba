"""The `cpu` back end for pictures in their own bands and numbers. It works on one image at a time, in float32."""
