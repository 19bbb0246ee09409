"""Run the real layers on symbols, and keep the list of op calls that they make.

A record is of the whole pass, for any batch, and belongs to no device. It is then compiled into
instructions for a CPU kernel in decoding, and a graph in export.
"""

from .record import Call, Record, UnrecordableError, Value
from .recording import record, record_layer, record_model

__all__ = ["Call", "Record", "UnrecordableError", "Value", "record", "record_layer", "record_model"]
