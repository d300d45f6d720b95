"""From a trace to a graph that reads at first sight, with its measurements, drawings and stored form."""
