"""The steps that write datacards, and compute limits and fits from them."""
