"""Where jobs wait: in this process's memory, or in a store. `port` says what each must do."""
