"""Working image to descriptors, one module each."""
