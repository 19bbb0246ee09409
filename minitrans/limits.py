"""Sizes past which minitrans refuses at once, before it takes the memory."""

MAX_PARAMETERS = 1_000_000_000
MAX_LAYERS = 256
MAX_LINE_TOKENS = 4096  # a sentence to translate, score or train on
MAX_TRANSDUCER_TOKENS = 1024  # of a side, as its time grows with the product of the two
MAX_NGRAMS = 2_000_000  # of a text to classify or tag, which is about 100,000 words
MAX_CONTEXT = 65_536  # a language model's window
MAX_BEAM = 256
MAX_THREADS = 256
MAX_OUTPUT_TOKENS = 4 * MAX_LINE_TOKENS  # a translation
MAX_BEAM_TOKENS = 65_536  # a line's tokens times the beam width
MAX_GENERATED_TOKENS = 10_000_000
MAX_SAMPLES = 1_000_000
