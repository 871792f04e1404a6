"""The values that everything else speaks in: frozen, and free of I/O. Times are seconds since the epoch."""
