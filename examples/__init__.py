"""Small programs built on aiopq. Each says at its top how to run it."""
