"""Fused float32 stand-ins for the hot ops of minitrans.

A kernel has the name and the arguments of its op. It trusts them: the op has checked shapes and
ids, and passes only C-contiguous float32 arrays.
"""
