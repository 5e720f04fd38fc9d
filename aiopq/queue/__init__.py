"""The bounded queue, its policies and its waiters. Nothing here knows of jobs."""
