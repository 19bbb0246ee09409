from .decode import label_log_probabilities as label_log_probabilities
from .tree import LABEL_BEAM as LABEL_BEAM
