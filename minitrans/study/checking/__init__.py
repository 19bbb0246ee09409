"""The parts of `check_layer` and `check_function`."""
