"""Running launches under the Oclgrind simulator, and reading what it finds."""
