"""The kubelet's side: registration, the DRA and health services, and what it knows."""
