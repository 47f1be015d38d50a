"""DeviceQuotas: what each object counts for, the webhook, the status, and `get usage`."""
