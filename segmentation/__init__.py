"""Land cover: a class for every pixel."""
