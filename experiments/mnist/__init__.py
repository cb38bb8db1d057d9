"""Guan & Lu's study of pixel-swapped MNIST, with valid certificates."""
