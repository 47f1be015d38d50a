"""Pods that come and go while things break. The tests run a little of it, and `make soak` a lot."""
