"""Checks each precondition of a call, from inside a running host."""
