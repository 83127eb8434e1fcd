"""The Linux backends: bubblewrap, and Landlock for hosts without user namespaces."""
