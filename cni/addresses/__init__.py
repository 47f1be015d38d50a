"""Address pools: their arithmetic, and who holds which address."""
