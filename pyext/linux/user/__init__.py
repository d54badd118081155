"""User programs in a Linux guest: their threads, their memory and their files over time."""
