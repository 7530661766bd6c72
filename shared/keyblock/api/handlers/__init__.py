"""What each operation does, on a store and a runner. The gateway and the embedded client call it."""
