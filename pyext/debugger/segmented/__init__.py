"""Calls, frames and instructions in code whose mode or segments a debugger does not understand."""
