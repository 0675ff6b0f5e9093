"""The sentences that tell the results. Captions and keys stay beside their tables and plots."""
