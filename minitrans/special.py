"""The ids that open each of our own vocabularies."""

START, END, UNKNOWN = 0, 1, 2
FIRST = 3  # the id of the first ordinary token
