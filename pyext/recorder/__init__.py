"""Records a guest."""
