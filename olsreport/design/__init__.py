"""Model specifications, with their terms, families and links, and the design matrices built from them."""
