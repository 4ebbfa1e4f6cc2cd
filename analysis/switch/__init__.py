"""Do yes/no choices switch where a rule says they should? After Thomas (2016)."""
