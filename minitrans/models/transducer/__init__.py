"""The neural transducer: it reads the source from left to right, and writes as it goes."""

from .model import Transducer as Transducer
