"""From a project's script and a request to the groups of files that a run is made of."""
