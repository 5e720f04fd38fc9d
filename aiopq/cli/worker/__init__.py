"""`aiopq worker`: a supervisor that never loads the application, and children that run it."""
