"""`drayard doctor --smoke`: a pod on each kind of device that is free, checked from inside."""
