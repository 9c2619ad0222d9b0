"""Search: barrier certificates and the split trees that prove them."""
