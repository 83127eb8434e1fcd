"""Content-addressed blobs and trees, and the directories made from them."""
