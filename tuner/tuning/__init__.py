"""Running campaigns: this joins the search, the runtime and the store."""
