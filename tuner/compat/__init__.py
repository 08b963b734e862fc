"""Other tuners' interfaces, as thin layers over this one."""
