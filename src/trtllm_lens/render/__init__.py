"""One view model, and a back end for each kind of output."""

DETAILS = ("overview", "layers", "full")
