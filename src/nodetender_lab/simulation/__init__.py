"""A cluster in virtual time, for the real controller to tend. It needs neither root nor Linux."""
