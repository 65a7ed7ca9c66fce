"""Arrays to pictures: the style of figures, and outputs that carry alt text."""
