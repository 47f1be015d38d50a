"""`drayard why`: finding what is asked about, and reading no more than that needs."""
