"""The controller's half of Datasets: a copy on each chosen node, and the pod that fills it."""
