from .stepper import stepper_for as stepper_for
