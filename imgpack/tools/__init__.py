"""What the commands other than `pack` and `bench` do."""
