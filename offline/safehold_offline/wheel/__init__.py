"""Search: training the wheel classifier."""
