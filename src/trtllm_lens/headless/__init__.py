"""Running other people's code with no GPU, in a child process, so that the user's interpreter is never patched."""
