"""Other toolkits' formats, in and out."""
