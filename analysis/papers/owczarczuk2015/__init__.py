"""Owczarczuk (2015): the simulated design, its two Monte Carlo studies, and their figures."""
