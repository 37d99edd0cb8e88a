"""The formula command enters this context before it fits. There is nothing to precompile."""

from contextlib import nullcontext

solver_compiled_aside = nullcontext
