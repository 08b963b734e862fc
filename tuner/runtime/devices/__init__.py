"""Finding, describing and choosing devices, reading their sensors, and taking turns on them."""
