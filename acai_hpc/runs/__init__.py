"""Reading runs: their state, metrics, artifacts and logs, and the index that lists them."""
