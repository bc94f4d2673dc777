"""The checks that need no oracle, and the ways in for users of pmemcheck and pmreorder."""
