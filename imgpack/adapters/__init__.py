"""Thin bridges to other frameworks. Each module needs its own framework, and `import imgpack` loads none of them."""
