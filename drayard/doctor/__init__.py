"""The checks of `drayard doctor`. None changes anything, and each failure comes with its cure."""
